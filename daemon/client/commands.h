#pragma once

// What the commands that talk to a running daemon do. Each throws on failure.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/client/client.h"

namespace diemux::client {

struct ChatOptions {
  std::string model;
  std::string system;
  std::optional<double> temperature;
  std::optional<std::uint32_t> max_tokens;
  std::optional<std::uint32_t> seed;
  std::string reasoning_effort;
};

// False if it was interrupted.
bool ask(const Client& client, const ChatOptions& options, const std::string& prompt);
void converse(const Client& client, const ChatOptions& options);

void print_status(const Client& client, bool as_json);
// Redraws until an interrupt, or `frames` times.
void show_top(const Client& client, double interval_s, std::optional<std::uint32_t> frames);

struct LoadOptions {
  std::string model;
  std::string name;
  std::optional<std::uint32_t> dies;
  std::vector<std::string> die_ids;
  std::optional<std::uint32_t> context;
  std::string kv;
  std::string speculate;
  std::string draft;
  std::optional<std::uint32_t> draft_tokens;
  std::string split;
  std::optional<std::uint32_t> ranks;
};

// Shows progress until the model is ready. An interrupt cancels the load.
void load(const Client& client, const LoadOptions& options);
// Returns once the model's dies are free.
void unload(const Client& client, const std::string& model);

// The PCI address of each of the daemon's dies, by index. Nothing if no daemon listens.
std::optional<std::map<std::uint32_t, std::string>> die_addresses(const Client& client);
void set_die_enabled(const Client& client, std::uint32_t index, bool enabled);

}  // namespace diemux::client
