#include "model/hub/digest.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <array>

#include "model/hub/name.h"

namespace diemux::hub {
namespace {

void check(bool succeeded) {
  if (!succeeded) throw Error("OpenSSL cannot compute a checksum");
}

}  // namespace

Digest::Digest(Kind kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check(context_ &&
        EVP_DigestInit_ex(context_.get(), kind == Kind::kSha1 ? EVP_sha1() : EVP_sha256(),
                          nullptr) == 1);
}

void Digest::add(std::string_view bytes) {
  check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Digest::hex() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  check(EVP_DigestFinal_ex(context_.get(), bytes.data(), &size) == 1);
  std::string text;
  for (unsigned i = 0; i < size; ++i) text += fmt::format("{:02x}", bytes[i]);
  return text;
}

}  // namespace diemux::hub
