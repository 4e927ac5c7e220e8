#include "storage/store/recipe.h"

#include <array>

namespace aenv::store {

static void serialize(Codec& codec, NetworkUse& use) {
  constexpr auto kWords = std::to_array<std::string_view>({"none", "partly-denied", "allowed"});
  codec.as_word(use, kWords);
}

void serialize(Codec& codec, Recipe& recipe) {
  // Commands and variables need not be UTF-8.
  codec.allow_any_bytes();
  codec.optional("init", recipe.init);
  codec.optional("start", recipe.start);
  codec.optional("ready", recipe.ready);
  codec.optional("attempt_timeout_ms", recipe.attempt_timeout);
  codec.optional("ready_ports", recipe.ready_ports);
  codec.optional("timeout_ms", recipe.timeout);
  codec.optional("env", recipe.env);
  codec.optional("user", recipe.user);
  codec.optional("working_dir", recipe.working_dir);
  codec.optional("network_use", recipe.network_use);
  codec.optional("base", recipe.base);
}

}  // namespace aenv::store
