#pragma once

// Comparing what a codec writes with literal JSON.

#include "base/json.h"
#include "unit/support.h"

namespace aenv::test {

// The text on one line, with its keys sorted.
inline std::string canonical_json(std::string_view text) { return Json::parse(text).dump(); }

// Expects that `value` is written as `text`, and that reading `text` loses nothing of it.
template <typename T>
void expect_json(const T& value, std::string_view text) {
  EXPECT_EQ(to_json_text(value), canonical_json(text));
  EXPECT_EQ(to_json_text(from_json_text<T>(text, "the text")), canonical_json(text));
}

// Expects that `written` has each key of `text` with the same value, at any depth. It may have further keys,
// since every release ignores those that it does not know.
inline void expect_keys(const Document& written, std::string_view text) {
  for (const Json& difference : Json::diff(written.json(), Json::parse(text))) {
    const Json::json_pointer path(difference.at("path").get<std::string>());
    const bool is_further_key =
        difference.at("op") == "remove" && written.json().at(path.parent_pointer()).is_object();
    EXPECT_TRUE(is_further_key) << difference.dump() << " is needed in " << written.text();
  }
}

}  // namespace aenv::test
