// What nearly every source includes. The builds with sanitizers compile it once, which halves their time.
#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <ranges>
#include <set>
#include <thread>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
