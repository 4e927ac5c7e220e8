// What is read from clients, however it is cut up.

#include <zlib.h>

#include <random>

#include "base/base64.h"
#include "base/wall_time.h"
#include "http/query.h"
#include "server/envd/bodies.h"
#include "server/envd/rpc.h"
#include "unit/support.h"

namespace aenv::server {
namespace {

Body in_pieces(std::string bytes, std::mt19937& random, size_t longest) {
  return [bytes = std::move(bytes), at = size_t{0}, &random, longest]() mutable {
    const std::string_view piece = std::string_view(bytes).substr(at, 1 + random() % longest);
    at += piece.size();
    return piece;
  };
}

std::string all_of(const Body& body) {
  std::string bytes;
  for (std::string_view piece; !(piece = body()).empty();) bytes += piece;
  return bytes;
}

std::string gzip(std::string bytes) {
  z_stream state{};
  deflateInit2(&state, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&state, bytes.size()), '\0');
  state.next_in = reinterpret_cast<Bytef*>(bytes.data());
  state.avail_in = static_cast<uInt>(bytes.size());
  state.next_out = reinterpret_cast<Bytef*>(packed.data());
  state.avail_out = static_cast<uInt>(packed.size());
  deflate(&state, Z_FINISH);
  packed.resize(state.total_out);
  deflateEnd(&state);
  return packed;
}

TEST(Multipart, GivesEveryPartWhateverItHoldsAndWhereverItIsCut) {
  constexpr std::array kScraps{"\r\n", "--", "\r\n--bounx", "\r\n--boun", "x", "\r", "-"};
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<std::string> contents(random() % 4);
    std::string form = round % 2 == 0 ? "" : "a preamble\r\n";
    for (std::string& content : contents) {
      for (size_t i = random() % 12; i > 0; --i) content += kScraps[random() % kScraps.size()];
      form += "--bound\r\ncontent-disposition: form-data; name=file; filename=\"a;%22\"\r\n\r\n" + content +
              "\r\n";
    }
    form += "--bound--";
    const auto parse = [&](const std::string& text) {
      Multipart parts(in_pieces(text, random, 20), "bound");
      std::vector<std::string> found;
      while (const auto part = parts.next_part()) {
        EXPECT_EQ(part->name + " " + part->file_name, "file a;\"");
        found.push_back(all_of([&] { return parts.read(); }));
      }
      return found;
    };
    EXPECT_EQ(parse(form), contents);
    test::expect_error(ErrorCode::kUsage, "", [&] { parse(form.substr(0, random() % form.size())); });
  }
}

TEST(HeaderParameter, TakesQuotesEscapesAndAnyLetterCase) {
  EXPECT_EQ(header_parameter("a/b; flag; Boundary=x ; c=d", "boundary"), "x");
  EXPECT_EQ(header_parameter(R"(a; filename="name=\"x\"; \\ \y"; name="z")", "filename"),
            R"(name="x"; \ \y)");
  EXPECT_EQ(header_parameter(R"(a; filename="; name=x"; name="z")", "name"), "z");
  EXPECT_EQ(header_parameter(R"(a; filename="end\")", "filename"), R"(end\)");
  EXPECT_EQ(header_parameter("a; name", "name"), std::nullopt);
}

TEST(Gunzip, ReadsSeveralMembersAndRefusesACutOne) {
  std::mt19937 random(2);
  for (const size_t size : std::to_array<size_t>({0, 1, 65535, 65536, 131072, 1'000'000})) {
    const std::string bytes(size, 'x');
    const std::string packed = gzip(bytes) + gzip("end");
    for (const size_t longest : std::to_array<size_t>({1, 100, 100'000})) {
      EXPECT_EQ(all_of(gunzip(in_pieces(packed, random, longest))), bytes + "end");
      test::expect_error(ErrorCode::kUsage, "", [&] {
        all_of(gunzip(in_pieces(packed.substr(0, packed.size() - 1), random, longest)));
      });
    }
  }
}

TEST(RpcFrames, ComeWholeFromSingleBytes) {
  RpcFrames frames;
  std::vector<std::string> messages;
  for (const char byte : std::string_view("\0\0\0\0\2{}\0\0\0\0\0\0\0", 14)) {
    frames.add({&byte, 1});
    while (const auto message = frames.next()) messages.push_back(*message);
  }
  EXPECT_EQ(messages, (std::vector<std::string>{"{}", ""}));
  EXPECT_TRUE(frames.within_message());
}

TEST(Base64, ComesBackInEitherAlphabet) {
  std::string bytes;
  for (int size = 0; size < 300; bytes += static_cast<char>(255 - size++))
    EXPECT_EQ(from_base64(to_base64(bytes)), bytes);
  EXPECT_EQ(to_base64("\xff\xef"), "/+8=");
  EXPECT_EQ(from_base64("_-8"), "\xff\xef");
  for (const char* wrong : {"a", "a=b=", "ab c"}) EXPECT_EQ(from_base64(wrong), std::nullopt) << wrong;
}

TEST(Time, TakesOffsetsAndFractions) {
  const auto in_utc = [](const char* text) { return format_time(parse_time(text).value_or(WallTime())); };
  EXPECT_EQ(in_utc("2026-01-01T01:30:00.25+02:00"), "2025-12-31T23:30:00.250000Z");
  EXPECT_EQ(in_utc("1969-12-31T23:59:59.123456789Z"), "1969-12-31T23:59:59.123456Z");
  for (const char* wrong : {"", "2026-01-01", "2026-01-01T00:00:00", "2026-01-01T00:00:00Zx"})
    EXPECT_EQ(parse_time(wrong), std::nullopt) << wrong;
}

TEST(FormatHead, KeepsAValueOnItsLine) {
  EXPECT_EQ(http::format_head("A", {{"B", "c\r\nD: e"}}), "A\r\nB: c  D: e\r\n\r\n");
}

}  // namespace
}  // namespace aenv::server
