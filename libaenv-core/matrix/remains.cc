#include "matrix/remains.h"

#include <algorithm>
#include <cctype>

namespace aenv::matrix {
namespace {

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

// Each word comes after a space.
std::string shell_words(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += " " + shell_word(word);
  return text;
}

}  // namespace

void note_kept_vm(Remains& remains, const service::VmInfo& vm, const RepeatedOptions& options) {
  remains.vm = vm.id.text();
  const std::string operands = shell_words(options.for_this_host) + " " + remains.vm;
  if (vm.state == vm::VmState::kRunning) remains.vm_shell = "aenv-vm shell" + operands;
  if (vm.state == vm::VmState::kPaused)
    remains.vm_shell = fmt::format("aenv-vm resume{0} && aenv-vm shell{0}", operands);
}

void note_snapshot(Remains& remains, const std::string& name, const service::VmInfo& vm, bool had_network,
                   const RepeatedOptions& options) {
  const std::string here = shell_words(options.for_this_host);
  const std::string run = fmt::format("aenv run -it --entrypoint sh{}", had_network ? "" : " --net none");
  const bool has_secrets = !vm.secrets.empty();
  std::string links;
  for (const vm::Link& link : vm.links) {
    if (!link.is_service) links += shell_words({"--link", link.vm + ":" + link.name});
  }
  remains.snapshot = name;
  remains.has_secrets = has_secrets;
  remains.snapshot_shell = fmt::format("{}{}{} {}", run, links, here, shell_word(name));
  remains.push =
      fmt::format("aenv-push{}{} {} DEST", here, has_secrets ? " --with-secrets" : "", shell_word(name));
  remains.pushed_shell = run + " DEST";
}

}  // namespace aenv::matrix
