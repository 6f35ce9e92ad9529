#include "model/hub/listing.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/convert/json.h"
#include "model/gguf/io.h"

namespace diemux::hub {
namespace {

using convert::Json;

constexpr int kMaxPages = 200;  // Of a thousand files each.
constexpr std::size_t kMaxPageBytes = 32 << 20;
constexpr std::size_t kMaxNameBytes = 200;

// Leaves the next page's path, or nothing, in `path`.
Json fetch_page(Http& http, std::string& path, const OnProgress& on_progress,
                const std::string& id) {
  const auto on_tick = [&] { on_progress({"looking up " + id}); };
  const std::string source = "the answer of " + http.shown_endpoint();
  std::string body;
  const auto on_data = [&](const Http::Place& /*place*/, std::string_view bytes) {
    body += bytes;
    if (body.size() > kMaxPageBytes) throw Error(source + " is too long");
  };
  const auto attempt = [&] {
    body.clear();
    path = http.get({path, 0, on_data, on_tick});
  };
  retry(attempt, [] { return 0; }, on_progress);
  if (!gguf::explain_impostor(body).empty())
    throw Error(source + " is not a model hub's; check HF_ENDPOINT and any proxy");
  return Json::parse(body, source);
}

// Whether the path can go in a URL, and its last part in the cache.
bool is_safe(const RemoteFile& file) {
  const std::string rooted = "/" + file.path;
  return rooted.find("/.") == std::string::npos && rooted.find("//") == std::string::npos &&
         !rooted.ends_with('/') && file.name().size() <= kMaxNameBytes &&
         std::none_of(rooted.begin(), rooted.end(),
                      [](unsigned char c) { return c < ' ' || c == 0x7F; });
}

Listing list_revision(Http& http, Listing listing, const OnProgress& on_progress) {
  std::string path =
      fmt::format("/api/models/{}/tree/{}?recursive=true", listing.id, listing.revision);
  for (int page = 0; !path.empty(); ++page) {
    if (page == kMaxPages)
      throw Error(fmt::format("hf:{} lists over {} pages of files", listing.id, kMaxPages));
    for (const Json& entry : fetch_page(http, path, on_progress, listing.id).items()) {
      if (entry["type"].string() != "file") continue;
      const Json content = entry["lfs"].otherwise(entry);
      RemoteFile file{entry["path"].string(), content["size"].integer(0, std::uint64_t{1} << 50),
                      content["oid"].string(), static_cast<bool>(entry["lfs"])};
      if (is_safe(file)) listing.files.push_back(std::move(file));
    }
  }
  return listing;
}

}  // namespace

bool is_hex(const std::string& text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool Listing::has(const std::string& path) const {
  return std::any_of(files.begin(), files.end(),
                     [&](const RemoteFile& file) { return file.path == path; });
}

const RemoteFile& Listing::file(const std::string& path) const {
  const auto found = std::find_if(files.begin(), files.end(),
                                  [&](const RemoteFile& file) { return file.path == path; });
  if (found == files.end())
    throw Error(fmt::format("hf:{} lacks the file {}", id, gguf::printable(path)));
  return *found;
}

Listing list_repository(Http& http, const ModelName& name, const OnProgress& on_progress) {
  const std::string revision = name.escaped_revision();
  std::string path = fmt::format("/api/models/{}/revision/{}", name.id(), revision);
  const Json commit = fetch_page(http, path, on_progress, name.id())["sha"];
  if (!is_hex(commit.string(), 40)) commit.refuse("it should be a commit id");
  if (is_hex(revision, 40) && commit.string() != revision) {
    commit.refuse("it should be the commit that was asked for");
  }
  try {
    return list_revision(http, {name.id(), commit.string(), {}}, on_progress);
  } catch (const NotFoundError&) {
    // A mirror may keep only the branch. If that moves during the pull, a checksum will fail.
    return list_revision(http, {name.id(), revision, {}}, on_progress);
  }
}

}  // namespace diemux::hub
