#include "image/repo/xml.h"

#include <expat.h>

#include <memory>

#include "base/error.h"

namespace aenv::repo {
namespace {

constexpr size_t kMaxDepth = 16;

struct Builder {
  XML_Parser parser;
  std::vector<XmlElement> open{1};  // the first holds the root
};

}  // namespace

XmlElement XmlElement::parse(std::string_view document) {
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate(nullptr),
                                                                       XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  Builder builder{parser.get()};
  XML_SetUserData(parser.get(), &builder);
  XML_SetStartElementHandler(parser.get(), [](void* data, const char* name, const char**) noexcept {
    auto& state = *static_cast<Builder*>(data);
    state.open.push_back({.name = name});
    if (state.open.size() > kMaxDepth) XML_StopParser(state.parser, XML_FALSE);
  });
  XML_SetCharacterDataHandler(parser.get(), [](void* data, const char* text, int size) noexcept {
    static_cast<Builder*>(data)->open.back().text.append(text, static_cast<size_t>(size));
  });
  XML_SetEndElementHandler(parser.get(), [](void* data, const char*) noexcept {
    auto& open = static_cast<Builder*>(data)->open;
    open[open.size() - 2].children.push_back(std::move(open.back()));
    open.pop_back();
  });
  // A document type could define entities that expand to far more than was sent.
  XML_SetStartDoctypeDeclHandler(parser.get(),
                                 [](void* data, const char*, const char*, const char*, int) noexcept {
                                   XML_StopParser(static_cast<Builder*>(data)->parser, XML_FALSE);
                                 });
  // S3 sends white space while a long request is under way, and some servers send it before the declaration.
  document.remove_prefix(std::min(document.size(), document.find_first_not_of(" \r\n")));
  if (XML_Parse(parser.get(), document.data(), static_cast<int>(document.size()), XML_TRUE) !=
      XML_STATUS_OK) {
    fail(ErrorCode::kDamaged, "the answer is not XML: {}", XML_ErrorString(XML_GetErrorCode(parser.get())));
  }
  return std::move(builder.open.front().children.front());
}

std::string XmlElement::field(std::string_view child_name) const {
  for (const XmlElement& child : children) {
    if (child.name == child_name) return child.text;
  }
  return "";
}

}  // namespace aenv::repo
