#include "daemon/service/notebook.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <iomanip>
#include <sstream>

#include "daemon/protocol/roles.h"

namespace diemux::service {
namespace {

using rig::Roster;

struct Pages {
  struct Page {
    std::size_t size;
    std::array<char, protocol::kNotebookBytes / 2 - 64> text;
  };
  std::atomic<std::uint64_t> writes;  // The latest is on page writes % 2.
  std::array<Page, 2> pages;
};
static_assert(sizeof(Pages) <= protocol::kNotebookBytes);

// The configured model from which `model` was made, or one past the last.
std::size_t origin_of(const config::Model& model, const std::vector<config::Model>& configured) {
  const auto same_name = [&](const config::Model& other) {
    return other.name == model.name && other.options.model == model.options.model;
  };
  const auto renamed = [&](const config::Model& other) {
    return other.options.model == model.options.model && other.chat_template == model.chat_template;
  };
  auto found = std::find_if(configured.begin(), configured.end(), same_name);
  if (found == configured.end()) found = std::find_if(configured.begin(), found, renamed);
  return found - configured.begin();
}

std::optional<std::uint32_t> read_count(std::istream& in) {
  std::uint32_t count = 0;
  in >> count;
  return count == 0 ? std::nullopt : std::optional(count);
}

}  // namespace

std::optional<Notes> Notebook::read() const {
  const Pages& book = mapping_.as<Pages>();
  if (book.writes == 0) return std::nullopt;
  const Pages::Page& page = book.pages.at(book.writes % 2);
  std::istringstream in(std::string(page.text.data(), page.size));
  Notes notes;
  for (std::uint32_t die = 0; die < protocol::kMaxDies; ++die) {
    int state = 0;
    std::string cause;
    in >> state >> std::quoted(cause);
    notes.roster.set(die, static_cast<Roster::State>(state), cause);
  }
  for (std::uint32_t left = read_count(in).value_or(0); left > 0; --left) {
    std::string name;
    in >> std::quoted(name);
    notes.barred.insert(name);
  }
  for (std::size_t origin = 0; in >> origin;) {
    config::Model model = origin < config_.models.size() ? config_.models[origin] : config::Model();
    launch::ModelOptions& options = model.options;
    in >> std::quoted(model.name) >> std::quoted(options.model) >> std::quoted(options.kv);
    in >> std::quoted(options.speculate) >> std::quoted(options.draft) >>
        std::quoted(options.split);
    options.ranks = read_count(in);
    options.draft_tokens = read_count(in);
    options.dies = read_count(in);
    options.context = read_count(in);
    options.die_ids.resize(read_count(in).value_or(0));
    for (std::string& id : options.die_ids) in >> std::quoted(id);
    if (read_count(in)) notes.cold.insert(model.name);
    if (origin < config_.models.size() && model.name != config_.models[origin].name) {
      model.aliases.clear();
    }
    notes.models.push_back(std::move(model));
  }
  return notes;
}

void Notebook::write(const Notes& notes) {
  Pages& book = mapping_.as<Pages>();
  Pages::Page& page = book.pages.at((book.writes + 1) % 2);
  std::ostringstream dies;
  for (std::uint32_t die = 0; die < protocol::kMaxDies; ++die) {
    dies << static_cast<int>(notes.roster[die].state) << std::quoted(notes.roster[die].cause);
  }
  std::ostringstream barred;
  std::size_t count = 0;
  // Half of the page is kept for the models.
  for (const std::string& name : notes.barred) {
    if (barred.view().size() + 2 * name.size() > page.text.size() / 2) continue;
    barred << std::quoted(name);
    ++count;
  }
  std::string text = dies.str() + std::to_string(count) + barred.str();
  for (const config::Model& model : notes.models) {
    const launch::ModelOptions& options = model.options;
    std::ostringstream out;
    out << ' ' << origin_of(model, config_.models) << std::quoted(model.name)
        << std::quoted(options.model) << std::quoted(options.kv) << std::quoted(options.speculate)
        << std::quoted(options.draft) << std::quoted(options.split) << options.ranks.value_or(0)
        << ' ' << options.draft_tokens.value_or(0) << ' ' << options.dies.value_or(0) << ' '
        << options.context.value_or(0) << ' ' << options.die_ids.size();
    for (const std::string& id : options.die_ids) out << std::quoted(id);
    out << ' ' << notes.cold.count(model.name);
    if (text.size() + out.view().size() <= page.text.size()) {
      text += out.view();
    } else {
      spdlog::warn("{} would not outlast a restart of the server", model.name);
    }
  }
  page.size = text.copy(page.text.data(), page.text.size());
  ++book.writes;
}

}  // namespace diemux::service
