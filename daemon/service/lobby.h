#pragma once

// The models that requests may name, whether or not they are on dies, and the requests that wait
// for one. For any thread, except where it says otherwise.

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/config/config.h"
#include "daemon/service/card.h"
#include "daemon/service/rota.h"

namespace diemux::service {

class Lobby : public std::enable_shared_from_this<Lobby> {
 public:
  // While a request holds one, its model is not evicted.
  using Pass = std::shared_ptr<void>;
  // Gets no pass if the model is no longer offered.
  using OnTurn = std::function<void(Pass)>;

  enum class Origin {
    kConfigured,
    kLoaded,  // By the operator.
    kFound,   // In the cache, or in a model folder.
  };

  struct Entry {
    std::shared_ptr<const config::Model> settings;
    Origin origin;
    Card card;  // As it was when the model last had dies.
    bool is_out = false;
    bool is_called = false;
    std::size_t waiting = 0;
  };

  // By name, alias or source.
  std::optional<Entry> find(const std::string& name) const;
  // Like find(), but a daemon that has only ever had one model takes any name for it, since many
  // clients cannot be told another; and no name means the only model.
  std::optional<Entry> choose(const std::string& name) const;
  std::vector<Entry> entries() const;
  // Null if the request must wait.
  Pass enter(const std::string& name);

  // Replaces the models that were found earlier and are not in use. It skips the names that are
  // taken, and those that the operator has unloaded.
  void offer_found(const std::vector<config::Model>& found);

  // The rest is for the event loop's thread, on which `on_turn` is called.
  // Nothing if the model is no longer offered.
  std::optional<Rota::Waiter> wait(const std::string& name, OnTurn on_turn);
  void stop_waiting(Rota::Waiter waiter);
  void dismiss_waiters();
  bool has_waiters() const { return !waiters_.empty(); }

  void add(const config::Model& settings, Origin origin, bool is_resident);
  // For good, unless it is added again.
  void bar(const std::string& name);
  std::set<std::string> barred() const;
  void note_served(const std::string& name);
  void remember(const Card& card);

  bool is_calm() const;
  // Admits the waiters whose turn it is, and returns the other orders.
  Rota::Orders decide(const std::map<std::string, Sighting>& seen);

 private:
  struct Model {
    std::shared_ptr<const config::Model> settings;
    Origin origin;
    Card card;
    std::uint64_t serial;  // Tells it from an earlier model of its name.
  };

  // These need the mutex.
  const Model* look_up(const std::string& name) const;
  Model* named(const std::string& name);
  void append(const config::Model& settings, Origin origin);
  Entry entry_of(const Model& model) const;
  Pass pass_for(const std::string& name);

  void call(Rota::Waiter waiter, Pass pass);

  std::map<Rota::Waiter, OnTurn> waiters_;

  mutable std::mutex mutex_;  // Guards the rest.
  Rota rota_;
  std::vector<Model> models_;
  std::uint64_t last_serial_ = 0;
  std::set<std::string> barred_;
  // Configured, or has served. A load that fails must not change what clients get.
  std::set<std::string> established_;
};

}  // namespace diemux::service
