// The system headers that most sources include. The build and the lint parse them once.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#ifdef AENV_PRECOMPILE_JSON
#include <nlohmann/json.hpp>
#endif
#ifdef AENV_PRECOMPILE_GMOCK
#include <gmock/gmock.h>
#endif
