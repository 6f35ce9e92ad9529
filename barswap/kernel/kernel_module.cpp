#include "barswap/kernel/kernel_module.h"

#include <fmt/core.h>
#include <libkmod.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "barswap/kernel/text_files.h"

namespace diemux::barswap {
namespace {

using Context = std::shared_ptr<kmod_ctx>;
using Module = std::shared_ptr<kmod_module>;

Context open_context() {
  kmod_ctx* context = kmod_new(nullptr, nullptr);
  if (context == nullptr) throw std::runtime_error("libkmod cannot read /etc/modprobe.d");
  kmod_set_log_priority(context, 0);
  return {context, kmod_unref};
}

// A module keeps its context alive.
Module module_named(const std::string& name) {
  kmod_module* module = nullptr;
  if (kmod_module_new_from_name(open_context().get(), name.c_str(), &module) < 0) {
    throw std::bad_alloc();
  }
  return {module, kmod_module_unref};
}

std::vector<Module> take_modules(kmod_list* list) {
  std::vector<Module> modules;
  for (kmod_list* entry = list; entry != nullptr; entry = kmod_list_next(list, entry)) {
    modules.emplace_back(kmod_module_get_module(entry), kmod_module_unref);
  }
  kmod_module_unref_list(list);
  return modules;
}

// Returns 0 or an errno.
int insert(kmod_module* module, const std::string& extra_options) {
  if (kmod_module_get_initstate(module) >= 0) return 0;
  const char* configured = kmod_module_get_options(module);
  const std::string options = fmt::format("{} {}", configured ? configured : "", extra_options);
  const int error = -kmod_module_insert_module(module, 0, options.c_str());
  return error == EEXIST ? 0 : error;
}

std::string explain_load_failure(int error) {
  if (error == EPERM) return "it needs root, and a signed module if the kernel is locked down";
  if (error == EKEYREJECTED || error == ENOKEY) {
    return "Secure Boot rejects its signature; turn Secure Boot off, or enrol the DKMS key";
  }
  if (error == ENOEXEC) return "it was built for another kernel; run `dkms autoinstall`";
  return std::strerror(error);
}

std::string lines_logged_since(const std::string& earlier_log, const std::string& prefix) {
  const std::string log = read_kernel_log().value_or("");
  const std::string_view last_line =
      std::string_view(earlier_log).substr(earlier_log.rfind("\n<") + 1);
  const std::size_t at = log.rfind(last_line);
  const std::size_t start =
      at == std::string::npos || last_line.empty() ? 0 : at + last_line.size();
  std::string lines;
  for (const std::string_view line : split(std::string_view(log).substr(start), '\n')) {
    if (contains(line, prefix)) lines += fmt::format("\n  {}", line.substr(line.find(prefix)));
  }
  return lines;
}

}  // namespace

std::optional<KernelModule> KernelModule::find(const std::string& name) {
  Module module = module_named(name);
  if (kmod_module_get_path(module.get()) == nullptr) return std::nullopt;
  return KernelModule(std::move(module));
}

std::string KernelModule::name() const {
  return kmod_module_get_name(module_.get());
}

std::string KernelModule::version() const {
  kmod_list* list = nullptr;
  std::string version;
  if (kmod_module_get_info(module_.get(), &list) < 0) return version;
  for (kmod_list* entry = list; entry != nullptr; entry = kmod_list_next(list, entry)) {
    if (std::strcmp(kmod_module_info_get_key(entry), "version") == 0) {
      version = kmod_module_info_get_value(entry);
    }
  }
  kmod_module_info_free_list(list);
  return version;
}

void KernelModule::load(const std::string& options, const std::string& log_prefix) const {
  const std::string earlier_log = read_kernel_log().value_or("");
  int error = 0;
  // libkmod lists indirect dependencies too, in the order in which to load them.
  for (const Module& dependency : take_modules(kmod_module_get_dependencies(module_.get()))) {
    if (error == 0) error = insert(dependency.get(), "");
  }
  if (error == 0) error = insert(module_.get(), options);
  if (error == 0) return;
  throw std::runtime_error(fmt::format("the {} module did not load: {}{}", name(),
                                       explain_load_failure(error),
                                       lines_logged_since(earlier_log, log_prefix)));
}

bool module_is_loaded(const std::string& name) {
  return is_present("/sys/module/" + name + "/initstate");
}

int module_user_count(const std::string& name) {
  if (!module_is_loaded(name)) return 0;
  const Module module = module_named(name);
  const auto holders = take_modules(kmod_module_get_holders(module.get()));
  return kmod_module_get_refcnt(module.get()) - static_cast<int>(holders.size());
}

void unload_module(const std::string& name) {
  if (!module_is_loaded(name)) return;
  if (const int error = -kmod_module_remove_module(module_named(name).get(), 0)) {
    throw std::runtime_error(fmt::format("the {} module did not unload: {}", name,
                                         error == EAGAIN ? "it is in use" : std::strerror(error)));
  }
}

bool module_is_blacklisted(const std::string& name) {
  const Context context = open_context();
  const std::unique_ptr<kmod_config_iter, void (*)(kmod_config_iter*)> entries(
      kmod_config_get_blacklists(context.get()), kmod_config_iter_free_iter);
  while (entries && kmod_config_iter_next(entries.get())) {
    if (name == kmod_config_iter_get_key(entries.get())) return true;
  }
  return false;
}

}  // namespace diemux::barswap
