#include "storage/store/recipe.h"

namespace aenv::store {

void serialize(Codec& codec, Recipe& recipe) { codec.optional("init", recipe.init); }

}  // namespace aenv::store
