#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace aenv::repo {

// As much of XML as S3 uses: elements and their text.
struct XmlElement {
  std::string name;
  std::string text;
  std::vector<XmlElement> children;

  // Returns the root element. Throws kDamaged if the document is malformed.
  static XmlElement parse(std::string_view document);
  // The text of the first child with that name, or nothing.
  [[nodiscard]] std::string field(std::string_view child_name) const;
};

}  // namespace aenv::repo
