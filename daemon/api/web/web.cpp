#include "daemon/api/web/web.h"

#include <algorithm>
#include <array>

#include "daemon/api/fields.h"

namespace diemux::api::web {
namespace {

struct File {
  std::string_view name;
  std::string_view text;
};

constexpr auto kFiles = std::to_array<File>({
#include "web_files.inc"
});

// Nothing inline runs, and nothing is fetched from elsewhere, whatever a model writes.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

}  // namespace

http::Response get_file(const http::Request& request, service::Fleet& /*fleet*/) {
  const std::string name =
      request.path.starts_with(kFilePath) ? request.path.substr(kFilePath.size()) : "index.html";
  const auto file = std::ranges::find(kFiles, name, &File::name);
  if (file == kFiles.end())
    throw Error(404, "the page has no file " + excerpt(name), "", "unknown_url");
  const std::string type = name.ends_with(".js")    ? "javascript"
                           : name.ends_with(".css") ? "css"
                                                    : "html";
  return {.body = std::string(file->text),
          .content_type = "text/" + type + "; charset=utf-8",
          .headers = {{"Content-Security-Policy", kPolicy},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Referrer-Policy", "no-referrer"},
                      {"Cache-Control", "no-cache"}}};
}

}  // namespace diemux::api::web
