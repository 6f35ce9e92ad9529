#include "model/hub/download.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <optional>

#include "model/gguf/io.h"
#include "model/hub/digest.h"
#include "model/hub/screening.h"

namespace diemux::hub {
namespace {

std::string part_name(const RemoteFile& file) {
  return file.name() + ".part";
}

std::optional<std::uint64_t> size_on_disk(const gguf::Folder& folder, const std::string& name) {
  struct stat status {};
  if (::fstatat(folder.fd(), name.c_str(), &status, 0) != 0) return std::nullopt;
  return status.st_size;
}

Digest start_digest(const RemoteFile& file) {
  if (file.is_large) return Digest(Digest::Kind::kSha256);
  Digest digest(Digest::Kind::kSha1);
  digest.add(fmt::format("blob {}", file.bytes) + '\0');
  return digest;
}

// The part of a file that has arrived, and its digest so far.
class Download {
 public:
  Download(const RemoteFile& file, const gguf::Folder& folder, const OnProgress& on_progress)
      : file_(file),
        folder_(folder),
        on_progress_(on_progress),
        path_(folder.path_of(part_name(file))),
        fd_(folder.open(part_name(file), O_RDWR | O_CREAT | O_NOFOLLOW)),
        digest_(start_digest(file)),
        is_screened_(!upper_case(file.path).ends_with(".GGUF")) {}

  void run(Http& http, const std::string& url_path) {
    take_up_old_part();
    // What an earlier run left may be damaged, so that earns one fresh start.
    for (int tries = bytes_ == 0 ? 1 : 2; tries > 0; --tries) {
      retry([&] { fetch_rest(http, url_path); }, [&] { return bytes_; }, on_progress_);
      if (digest_.hex() == file_.checksum) return commit();
      restart();
    }
    ::unlinkat(folder_.fd(), part_name(file_).c_str(), 0);
    throw Error(
        fmt::format("{} arrived with the wrong checksum, and was discarded; try again, or check "
                    "HF_ENDPOINT and any proxy",
                    gguf::printable(file_.path)));
  }

 private:
  void report() const {
    on_progress_({"downloading " + gguf::printable(file_.name()), bytes_, file_.bytes});
  }

  void restart() {
    if (::ftruncate(fd_.get(), 0) != 0) posix::throw_errno("cannot write " + path_);
    digest_ = start_digest(file_);
    bytes_ = screened_bytes_ = 0;
  }

  void take_up_old_part() {
    const std::uint64_t kept = gguf::file_bytes(fd_.get(), path_);
    if (kept > file_.bytes) return restart();
    std::string piece;
    while (bytes_ < kept) {
      piece.resize(std::min<std::uint64_t>(1 << 20, kept - bytes_));
      gguf::read_exactly(fd_.get(), path_, bytes_, std::as_writable_bytes(std::span(piece)));
      digest_.add(piece);
      bytes_ += piece.size();
      on_progress_({"checking the start of " + gguf::printable(file_.name()), bytes_, kept});
    }
  }

  // A proxy's page comes with status 200 too, and must cost nothing that has arrived.
  void require_the_file(const Http::Place& place, std::string_view piece) const {
    const std::string path = gguf::printable(file_.path);
    if (std::max(place.file_bytes.value_or(0), place.offset + piece.size()) > file_.bytes) {
      throw Error(fmt::format("the hub sent more than the {} bytes of {}", file_.bytes, path));
    }
    const bool is_page = place.offset == 0 && file_.is_large && !piece.empty() &&
                         !gguf::explain_impostor(piece).empty();
    if (is_page || place.offset > bytes_ || place.file_bytes.value_or(file_.bytes) < file_.bytes) {
      throw TransientError(
          fmt::format("something else came in place of {}; check HF_ENDPOINT and any proxy, and "
                      "try again to resume",
                      path));
    }
  }

  // Each look reads the header from its start, so they come at growing intervals.
  void screen(bool is_due) {
    if (is_screened_ || bytes_ == screened_bytes_) return;
    if (!is_due && bytes_ < screened_bytes_ + screened_bytes_ / 2) return;
    screened_bytes_ = bytes_;
    try {
      is_screened_ = screen_header(fd_.get(), gguf::printable(file_.path));
    } catch (const Unrunnable&) {
      ::unlinkat(folder_.fd(), part_name(file_).c_str(), 0);
      throw;
    }
  }

  // A server that ignores the range sends again what is here.
  void append(const Http::Place& place, std::string_view piece) {
    require_the_file(place, piece);
    piece.remove_prefix(std::min<std::uint64_t>(bytes_ - place.offset, piece.size()));
    gguf::write_exactly(fd_.get(), path_, bytes_, std::as_bytes(std::span(piece)));
    digest_.add(piece);
    bytes_ += piece.size();
    screen(/*is_due=*/bytes_ == file_.bytes);
  }

  void fetch_rest(Http& http, const std::string& url_path) {
    report();
    if (bytes_ == file_.bytes) return;
    http.get({url_path, bytes_,
              [&](const Http::Place& place, std::string_view piece) { append(place, piece); },
              [&] { report(); }});
    report();
    if (bytes_ == file_.bytes) return;
    throw TransientError(fmt::format("the hub sent {} of the {} bytes of {}; try again to resume",
                                     bytes_, file_.bytes, gguf::printable(file_.path)));
  }

  void commit() {
    if (::fsync(fd_.get()) != 0 || ::renameat(folder_.fd(), part_name(file_).c_str(), folder_.fd(),
                                              file_.name().c_str()) != 0) {
      posix::throw_errno("cannot write " + path_);
    }
  }

  const RemoteFile& file_;
  const gguf::Folder& folder_;
  const OnProgress& on_progress_;
  std::string path_;
  posix::Fd fd_;
  Digest digest_;
  std::uint64_t bytes_ = 0;
  bool is_screened_;
  std::uint64_t screened_bytes_ = 0;  // At the last look for the header.
};

}  // namespace

void download(Http& http, const Listing& listing, const std::vector<RemoteFile>& files,
              const gguf::Folder& folder, const OnProgress& on_progress) {
  std::vector<RemoteFile> missing;
  std::uint64_t missing_bytes = 0;
  for (const RemoteFile& file : files) {
    if (size_on_disk(folder, file.name()) == file.bytes) continue;
    if (!is_hex(file.checksum, file.is_large ? 64 : 40)) {
      throw Error(fmt::format(
          "the hub hides the checksum of {}: if hf:{} is gated, accept its terms and set HF_TOKEN",
          gguf::printable(file.path), listing.id));
    }
    missing.push_back(file);
    missing_bytes +=
        file.bytes - std::min(file.bytes, size_on_disk(folder, part_name(file)).value_or(0));
  }
  gguf::require_space(folder.fd(), folder.path(), missing_bytes);
  for (const RemoteFile& file : missing) {
    Download(file, folder, on_progress)
        .run(http, fmt::format("/{}/resolve/{}/{}", listing.id, listing.revision,
                               Http::escape_path(file.path)));
  }
}

}  // namespace diemux::hub
