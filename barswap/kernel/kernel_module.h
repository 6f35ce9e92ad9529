#pragma once

#include <memory>
#include <optional>
#include <string>

struct kmod_module;

namespace diemux::barswap {

// A module file installed for the running kernel. Loading it runs no program and no `install` line
// of modprobe.d: those lines are what keeps nvidia from loading by any other route.
class KernelModule {
 public:
  static std::optional<KernelModule> find(const std::string& name);

  std::string name() const;
  std::string version() const;

  // Loads what it depends on, then the module with its modprobe.d options followed by `options`.
  // A failure quotes what the kernel logged meanwhile in lines that have `log_prefix`.
  void load(const std::string& options, const std::string& log_prefix) const;

 private:
  explicit KernelModule(std::shared_ptr<kmod_module> module) : module_(std::move(module)) {}

  std::shared_ptr<kmod_module> module_;
};

bool module_is_loaded(const std::string& name);

// Its references, less those from other modules: open files, mostly. 0 if it is not loaded.
int module_user_count(const std::string& name);

// Does nothing if it is not loaded. Throws if it is in use.
void unload_module(const std::string& name);

// Whether modprobe.d keeps hardware detection from loading it.
bool module_is_blacklisted(const std::string& name);

}  // namespace diemux::barswap
