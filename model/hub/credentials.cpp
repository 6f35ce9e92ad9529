#include "model/hub/credentials.h"

#include <fcntl.h>
#include <unistd.h>

#include "model/hub/cache.h"
#include "model/hub/name.h"

namespace diemux::hub {
namespace {

constexpr std::size_t kMaxTokenBytes = 8192;

std::string either(const char* variable, const std::string& fallback) {
  const std::string value = environment(variable);
  return value.empty() ? fallback : value;
}

bool is_true(const std::string& value) {
  const std::string word = upper_case(value);
  return word == "1" || word == "ON" || word == "YES" || word == "TRUE";
}

std::string trimmed(const std::string& text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

std::string read_saved_token() {
  const std::string home = either("HF_HOME", either("XDG_CACHE_HOME", "~/.cache") + "/huggingface");
  std::string path = either("HF_TOKEN_PATH", home + "/token");
  if (path.starts_with("~/")) path.replace(0, 1, environment("HOME"));
  const posix::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  std::string text(kMaxTokenBytes, '\0');
  const ssize_t count = file ? ::read(file.get(), text.data(), text.size()) : 0;
  return trimmed(text.substr(0, std::max<ssize_t>(count, 0)));
}

}  // namespace

std::string find_token() {
  static const std::string kSaved = read_saved_token();
  const std::string given = trimmed(either("HF_TOKEN", environment("HUGGING_FACE_HUB_TOKEN")));
  // A variable is the only way to give diemux a token, so that one is never implicit.
  return given.empty() && !is_true(environment("HF_HUB_DISABLE_IMPLICIT_TOKEN")) ? kSaved : given;
}

bool is_offline() {
  return is_true(either("HF_HUB_OFFLINE", environment("TRANSFORMERS_OFFLINE")));
}

}  // namespace diemux::hub
