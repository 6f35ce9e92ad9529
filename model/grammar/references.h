#pragma once

#include <map>
#include <string>
#include <utility>

#include "model/grammar/allowance.h"
#include "model/json/json.h"

namespace diemux::grammar {

// Finds the parts of one schema that its references name, by their path or by an anchor.
class References {
 public:
  using Schema = const json::Value*;

  // The root must outlive this.
  References(const json::Value& root, Allowance& allowance);

  // Of a reference that `holder` makes. Throws Unenforceable if it leads nowhere in this schema.
  Schema target(const json::Value& holder, const std::string& reference) const;
  // Whether a subschema has an $id. Without any, a dynamic reference is an ordinary one.
  bool has_inner_resources() const { return !inner_resources_.empty(); }

 private:
  void survey(const json::Value& value, Schema resource, Allowance& allowance);
  Schema find(Schema resource, const std::string& fragment) const;

  Schema root_;
  std::map<Schema, Schema> inner_resources_;  // Of each object that is in one.
  std::map<std::pair<Schema, std::string>, Schema> anchors_;
};

}  // namespace diemux::grammar
