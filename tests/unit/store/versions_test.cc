#include "storage/store/versions.h"

#include <set>

#include "base/text.h"
#include "storage/store/catalog.h"
#include "storage/store/workspace.h"
#include "unit/support.h"

namespace aenv::store {
namespace {

// A version is a letter.
class Versions : public testing::Test {
 protected:
  RecordId record(char letter) {
    const RecordId id = Workspace(store_).publish_record({.defaults = {.user = {letter}}});
    letters_[id] = letter;
    return id;
  }

  void publish(std::string_view letters, std::optional<uint32_t> kept) {
    for (const char letter : letters) publish_version(store_, "web", record(letter), kept);
  }

  // What the name and then its versions mean, with "-" for a gap.
  std::string history() {
    std::string letters;
    for (const char* name : {"web", "web~1", "web~2", "web~3", "web~4"}) {
      const auto id = find_name(store_, name);
      letters += id ? letters_.at(*id) : '-';
    }
    return letters.substr(0, letters.find_last_not_of('-') + 1);
  }

  test::Scratch scratch_;
  Store store_ = Store::open(scratch_ / "state");
  std::map<RecordId, char> letters_;
};

// As in a cluster, a record goes when its last name is removed.
class ForgetfulNames final : public NameTable {
 public:
  std::optional<RecordId> find(const std::string& name) override {
    return names_.contains(name) ? std::optional(names_.at(name)) : std::nullopt;
  }
  std::map<std::string, RecordId> find_all(const std::string& prefix) override {
    std::map<std::string, RecordId> found;
    for (const auto& [name, id] : names_) {
      if (name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), id);
    }
    return found;
  }
  bool has_record(const RecordId& id) override { return !forgotten_.contains(id); }
  void set(const std::string& name, const RecordId& id) override { names_.insert_or_assign(name, id); }
  void remove(const std::string& name) override {
    const auto gone = names_.extract(name);
    if (gone && std::ranges::none_of(names_, [&](const auto& left) { return left.second == gone.mapped(); }))
      forgotten_.insert(gone.mapped());
  }

 private:
  std::map<std::string, RecordId> names_;
  std::set<RecordId> forgotten_;
};

TEST_F(Versions, AnOldVersionThatReturnsIsNamedBeforeItsNumberGoes) {
  ForgetfulNames names;
  for (const char letter : {'a', 'b', 'c'}) publish_version(names, "web", record(letter), 2);
  publish_version(names, "web", record('a'), 1);
  EXPECT_EQ(names.find("web"), record('a'));
  EXPECT_EQ(names.find("web~2"), std::nullopt);
  EXPECT_TRUE(names.has_record(record('a')));
}

TEST_F(Versions, AsManyAreKeptAsWasLastAskedAndAtFirstOne) {
  publish("abc", {});
  EXPECT_EQ(history(), "cb");
  publish("def", 3);
  EXPECT_EQ(history(), "fedc");
  publish("g", {});
  EXPECT_EQ(history(), "gfed");
  publish("g", 0);
  EXPECT_EQ(history(), "g");
}

TEST_F(Versions, NoneIsKeptTwiceAndGapsClose) {
  publish("abcdd", 4);
  EXPECT_EQ(history(), "dcba");
  publish("b", 4);
  EXPECT_EQ(history(), "bdca");
  remove_name(store_, "web~2");
  publish("e", 4);
  EXPECT_EQ(history(), "ebda");
}

TEST_F(Versions, EachRollbackGoesBackOneAndKeepsWhatItUndid) {
  test::expect_error(ErrorCode::kNotFound, "no name 'web'", [&] { roll_back(store_, "web", false); });
  publish("abc", 2);
  EXPECT_EQ(roll_back(store_, "web", true), record('b'));
  EXPECT_EQ(history(), "cba");
  roll_back(store_, "web", false);
  EXPECT_EQ(history(), "ba");
  EXPECT_EQ(find_name(store_, undone_name("web")), record('c'));
  roll_back(store_, "web", false);
  test::expect_error(ErrorCode::kNotFound, "no earlier version", [&] { roll_back(store_, "web", false); });
  publish("d", 2);
  EXPECT_EQ(history(), "da");
  EXPECT_EQ(find_name(store_, undone_name("web")), std::nullopt);
}

TEST_F(Versions, ARollbackThatWasCutShortIsFinishedAndNotRepeated) {
  publish("abc", 2);
  set_name(store_, undone_name("web"), record('c'));
  for (const char* name : {"web~going", "web"}) write_name(store_, name, record('b'));
  EXPECT_EQ(roll_back(store_, "web", false), record('b'));
  EXPECT_EQ(history(), "ba");
  EXPECT_EQ(find_name(store_, undone_name("web")), record('c'));
  EXPECT_EQ(roll_back(store_, "web", false), record('a'));
}

}  // namespace
}  // namespace aenv::store
