#pragma once

// The models of a daemon.

#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "daemon/service/lobby.h"
#include "daemon/service/notebook.h"
#include "daemon/service/served_model.h"

namespace diemux::service {

inline constexpr const char* kStopReason = "the daemon is stopping";

// A request to load a model cannot be met as it stands.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Health {
  kOk,
  kDegraded,  // Some model has failed or is recovering, and another is ready.
  kLoading,
  kUnavailable,
  kStopping,
  kRecovering,
};
const char* name_of(Health health);

// For the event loop's thread, except where it says otherwise.
class Fleet {
 public:
  // Starts to load the configured models, or takes over those of a server that was killed.
  Fleet(launch::Session& session, const config::Config& config);
  ~Fleet();

  rig::Rig& rig() const { return commons_->session.rig(); }
  // Readable whenever poll() has something to do.
  int doorbell() const { return rig().doorbell().fd(); }
  // Delivers the engines' events, drops the models that have been unloaded, and tells the owner
  // that the server is not hung. While requests wait in the lobby, call it several times a second.
  void poll();

  // Starts to load a configured model again, or a file from a model folder or the cache. Throws
  // Refusal.
  void load(config::Model settings);
  // Requests will not bring it back. Returns its name; nothing if there is no such model.
  std::optional<std::string> unload(const std::string& name);
  void unload_all(const std::string& reason);
  // Takes the daemon out of service. The models go on with the requests that they have.
  void begin_stop();
  bool is_stopping() const { return is_stopping_; }

  // A disabled die's model moves. Enabling one gives the models that have failed another try.
  void set_enabled(std::uint32_t die, bool enabled);

  // For any thread, like the next.
  rig::Roster roster() const;
  std::vector<std::shared_ptr<ServedModel>> models() const;
  // By its own name; null unless it has dies, is getting them, or has failed. For any thread.
  std::shared_ptr<ServedModel> find(const std::string& name) const;
  // For any thread, like the next.
  Lobby& lobby() const { return *lobby_; }
  // Offers what is on the disks now, if the operator has turned that on.
  void look_for_models() const;
  // The settings of a configured model, by name or source; null if there is none.
  const config::Model* configured(const std::string& name) const {
    return commons_->config.find_model(name);
  }

  Health health() const;
  // Empty, or why none of the configured models could be loaded.
  std::string start_failure() const;

 private:
  Notes first_notes() const;
  Lobby::Origin origin_of(const config::Model& settings) const;
  void start(config::Model settings, Occasion occasion,
             std::optional<pipeline::KeptModel> kept = {});
  void await_takeover() const;
  void tend(const std::shared_ptr<ServedModel>& model);
  void take_turns();
  void answer_probe();
  void write_notes();

  std::shared_ptr<Commons> commons_;
  std::shared_ptr<Lobby> lobby_ = std::make_shared<Lobby>();
  Notebook notebook_;
  std::uint64_t noted_version_ = 0;  // Of the residency.
  std::uint64_t seen_probes_ = 0;
  std::vector<std::weak_ptr<ServedModel>> first_models_;
  // Unloaded, but a request that is being prepared may yet be submitted, and needs its answer.
  std::vector<std::shared_ptr<ServedModel>> dropped_;
  bool is_stopping_ = false;
  bool is_past_start_ = false;

  mutable std::mutex mutex_;  // Guards the next two.
  mutable protocol::Time next_look_;
  std::vector<std::shared_ptr<ServedModel>> models_;
};

}  // namespace diemux::service
