#include "kernels/ops/ranks.h"

#include <algorithm>
#include <map>
#include <span>
#include <stdexcept>
#include <tuple>

#include "kernels/ops/order.h"
#include "kernels/ops/rounding.h"

namespace diemux::kernels {
namespace {

using Runs = std::vector<Run>;

std::uint32_t total(const Runs& runs) {
  std::uint32_t sum = 0;
  for (const Run& run : runs) sum += run.count;
  return sum;
}

Runs times(Runs runs, std::uint32_t factor) {
  for (Run& run : runs) run = {run.first * factor, run.count * factor};
  return runs;
}

Shares times(Shares shares, std::uint32_t factor) {
  for (std::uint32_t& start : shares.starts) start *= factor;
  return shares;
}

std::span<Projection> projections_of(Project& project) {
  return std::span(project.projections).first(project.count);
}

bool only_writes(const Project& project, BufferId buffer) {
  return std::ranges::all_of(std::span(project.projections).first(project.count),
                             [&](const Projection& each) { return each.output == buffer; });
}

// Whether its outputs are the activation's inputs, all of them and nothing else.
bool only_feeds(const Project& project, const Activate& activate) {
  return project.count == (activate.up == kNone ? 1 : 2) &&
         project.projections[0].output == activate.gate &&
         project.projections[1].output == activate.up;
}

// The rank's tensors and buffers. Each exists once, however often it is asked for.
class Holdings {
 public:
  Holdings(const Program& whole, RankProgram& out) : whole_(whole), out_(out) {
    out.program.buffer_widths = {whole.buffer_widths[kResidual]};
    if (!whole.has_drafter()) return;
    out.program.drafter.residual = 1;
    out.program.buffer_widths.push_back(whole.buffer_widths[whole.drafter.residual]);
  }

  const Tensor& source(TensorId id) const { return whole_.tensors[id]; }

  TensorId copy(TensorId id) {
    if (id == kNone) return kNone;
    const Tensor& tensor = source(id);
    return rows(id, {{0, tensor.use == TensorUse::kVector ? tensor.columns : tensor.rows}});
  }

  TensorId rows(TensorId id, const Runs& runs) {
    if (id == kNone) return kNone;
    Tensor tensor = source(id);
    (tensor.use == TensorUse::kVector ? tensor.columns : tensor.rows) = total(runs);
    return add(tensor, {id, runs});
  }

  TensorId columns(TensorId id, Run run) {
    Tensor tensor = source(id);
    tensor.columns = run.count;
    return add(tensor, {id, {{0, tensor.rows}}, run.first});
  }

  // `piece` tells apart the parts of one buffer that are in use at once; 0 is all of it.
  BufferId buffer(BufferId id, std::uint32_t piece, std::uint32_t width) {
    if (id == kNone || (piece == 0 && id == kResidual)) return id;
    if (piece == 0 && id == whole_.drafter.residual) return out_.program.drafter.residual;
    std::vector<std::uint32_t>& widths = out_.program.buffer_widths;
    const auto [entry, is_new] = buffers_.try_emplace({id, piece, width}, widths.size());
    if (is_new) widths.push_back(width);
    return entry->second;
  }

 private:
  TensorId add(const Tensor& tensor, const Cut& cut) {
    std::vector<TensorId>& known = tensors_[cut.source];
    for (const TensorId id : known) {
      if (out_.cuts[id] == cut && out_.program.tensors[id].columns == tensor.columns) return id;
    }
    known.push_back(static_cast<TensorId>(out_.cuts.size()));
    out_.program.tensors.push_back(tensor);
    out_.cuts.push_back(cut);
    return known.back();
  }

  const Program& whole_;
  RankProgram& out_;
  std::map<TensorId, std::vector<TensorId>> tensors_;
  std::map<std::tuple<BufferId, std::uint32_t, std::uint32_t>, BufferId> buffers_;
};

// Goes through the operations of a model, or of its drafter.
class Cutter {
 public:
  Cutter(const Program& whole, const Division& division, std::uint32_t rank, Holdings& held)
      : whole_(whole), division_(division), rank_(rank), held_(held) {}

  void run() {
    for (; at_ < whole_.operations.size(); ++at_) std::visit(*this, whole_.operations[at_]);
    --at_;
    need_whole_residual();
  }

  void operator()(const Embed& embed) {
    const Tensor& table = held_.source(embed.table);
    const std::uint32_t block = std::max(kTileRows, quant_info(table.type).block_weights);
    const Shares shares = share_out(table.columns / block, block);
    if (has(shares)) {
      emit(Embed{held_.columns(embed.table, own(shares)[0]), part(embed.output, shares)});
    }
    gather(embed.output, shares);
  }

  void operator()(const Project& project) {
    if (project.input == kResidual) need_whole_residual();
    const BufferId output = project.projections[0].output;
    const auto* following = next<Project>();
    const auto* activate = next<Activate>();
    if (const auto* attention = next<Attention>();
        attention != nullptr && !attention->is_latent()) {
      cut_attention(project, *attention);
    } else if (const auto* net = next<DeltaNet>()) {
      cut_delta_net(project, *net);
    } else if (activate != nullptr && only_feeds(project, *activate)) {
      cut_activation(project, *activate);
    } else if (is_rescaled_next(output) && output != kResidual && only_writes(project, output) &&
               project.projections[0].combine == Combine::kStore && !is_copied_output()) {
      cut_and_gather(project);
    } else if (only_writes(project, kResidual) && !is_copied_output()) {
      cut_into_residual(project);
    } else if (output != kResidual && only_writes(project, output) && following != nullptr &&
               following->input == output && only_writes(*following, kResidual)) {
      cut_feed_forward(project, *following);
    } else {
      copy(project);
    }
  }

  void operator()(Attention op) {
    if (!op.is_latent()) refuse();
    copy_all({&op.query, &op.key, &op.output, &op.query_tail, &op.key_tail},
             {&op.query_norm, &op.key_norm, &op.frequencies, &op.sinks});
    emit(op);
  }
  [[noreturn]] void operator()(const DeltaNet& /*net*/) const { refuse(); }
  [[noreturn]] void operator()(const Exchange& /*exchange*/) const { refuse(); }

  void operator()(const Experts& experts) {
    need_whole_residual();
    const std::uint32_t hidden = held_.source(experts.gate).rows;
    Shares shares = share_out(hidden / kTileRows, kTileRows);
    const Runs rows = own(shares);
    shares.repeats = experts.used;
    // The whole program has no buffer for the hidden rows, so they go by the scores' id.
    const Experts neither{
        .scores = whole(experts.scores), .used = experts.used, .is_routed = experts.is_routed};
    const BufferId all_hidden = held_.buffer(experts.scores, kAllHidden, experts.used * hidden);
    if (has(shares)) {
      Experts first = neither;
      first.norm = held_.copy(experts.norm);
      first.epsilon = experts.epsilon;
      first.gate = held_.rows(experts.gate, rows);
      first.up = held_.rows(experts.up, rows);
      first.hidden = part(experts.scores, shares);
      first.activation = experts.activation;
      first.gate_bias = experts_biases(experts.gate_bias, shares);
      first.up_bias = experts_biases(experts.up_bias, shares);
      emit(first);
    }
    emit(Exchange{ExchangeKind::kGather, shares, part(experts.scores, shares), all_hidden});
    if (experts.output == kResidual) {
      need_own_residual();
      residual_ = Residual::kOwnShare;
    } else if (experts.combine != Combine::kStore) {
      refuse();
    }
    if (has(residual_shares())) {
      Experts second = neither;
      second.down = held_.rows(experts.down, own(residual_shares()));
      second.down_bias = experts_biases(experts.down_bias, residual_shares());
      second.hidden = all_hidden;
      second.output = part(experts.output, residual_shares());
      second.combine = experts.combine;
      emit(second);
    }
    if (experts.output != kResidual) gather(experts.output, residual_shares());
  }

  void operator()(const Predict& predict) {
    need_whole_residual();
    const Shares shares = share_out(held_.source(predict.weight).rows, 1);
    emit(Predict{.norm = held_.copy(predict.norm),
                 .epsilon = predict.epsilon,
                 .weight = held_.rows(predict.weight, own(shares)),
                 .shares = shares,
                 .cap = predict.cap});
  }

  void operator()(Join join) {
    copy_all({&join.embedding, &join.trunk, &join.output},
             {&join.embedding_norm, &join.hidden_norm, &join.trunk_norm, &join.own_norm});
    emit(join);
  }

  void operator()(Route route) {
    copy_all({&route.scores}, {&route.bias, &route.scales});
    emit(route);
  }

  void operator()(ProjectHeads project) {
    copy_all({&project.input, &project.output}, {&project.weight});
    emit(project);
  }

  void operator()(Rescale op) {
    if (op.input == kResidual || op.addend == kResidual) need_whole_residual();
    if (op.output == kResidual) residual_ = Residual::kWhole;
    copy_all({&op.input, &op.output, &op.addend}, {&op.weight, &op.bias, &op.scale});
    emit(op);
  }

  void operator()(Activate activate) {
    copy_all({&activate.gate, &activate.up}, {});
    emit(activate);
  }

  void operator()(AddPlace place) {
    need_whole_residual();
    residual_ = Residual::kWhole;
    copy_all({}, {&place.positions, &place.types});
    emit(place);
  }

  std::vector<Operation> operations;
  std::vector<std::size_t> origins;

 private:
  // Which of its two copies is up to date.
  enum class Residual : std::uint8_t { kWhole, kOwnShare, kBoth };
  // A buffer's pieces.
  enum : std::uint32_t { kShare = 1, kAllHidden, kFirstSlice };
  using Outputs = std::map<BufferId, Runs>;

  [[noreturn]] static void refuse() {
    throw std::invalid_argument("the program cannot be shared among ranks");
  }

  template <typename T>
  const T* next() const {
    return at_ + 1 < whole_.operations.size() ? std::get_if<T>(&whole_.operations[at_ + 1])
                                              : nullptr;
  }
  // Experts, which have their own buffers, may come between.
  bool is_rescaled_next(BufferId buffer) const {
    for (const Operation& operation : std::span(whole_.operations).subspan(at_ + 1)) {
      if (const auto* rescale = std::get_if<Rescale>(&operation)) return rescale->input == buffer;
      if (!std::holds_alternative<Route>(operation) && !std::holds_alternative<Experts>(operation))
        break;
    }
    return false;
  }
  bool is_copied_output() const {
    return division_.output_cut == OutputCut::kUncut && at_ > 0 &&
           (std::holds_alternative<Attention>(whole_.operations[at_ - 1]) ||
            std::holds_alternative<DeltaNet>(whole_.operations[at_ - 1]));
  }

  void emit(const Operation& operation) {
    operations.push_back(operation);
    origins.push_back(at_);
  }

  Shares share_out(std::uint32_t count, std::uint32_t unit) const {
    Shares shares{.repeats = 1};
    for (std::uint32_t rank = 0; rank <= division_.ranks; ++rank) {
      shares.starts[rank] = rank * count / division_.ranks * unit;
    }
    return shares;
  }
  Shares residual_shares() const { return share_out(width(kResidual) / kTileRows, kTileRows); }
  bool has(const Shares& shares) const { return shares.starts[rank_ + 1] > shares.starts[rank_]; }
  Runs own(const Shares& shares) const {
    Runs runs;
    for (std::uint32_t repeat = 0; repeat < shares.repeats; ++repeat) {
      runs.push_back({repeat * shares.starts[division_.ranks] + shares.starts[rank_],
                      shares.starts[rank_ + 1] - shares.starts[rank_]});
    }
    return runs;
  }

  std::uint32_t width(BufferId id) const { return whole_.buffer_widths[id]; }
  BufferId whole(BufferId id) { return id == kNone ? kNone : held_.buffer(id, 0, width(id)); }
  BufferId part(BufferId id, const Runs& runs) {
    return total(runs) == 0 ? kNone : held_.buffer(id, kShare, total(runs));
  }
  BufferId part(BufferId id, const Shares& shares) { return part(id, own(shares)); }

  void gather(BufferId id, const Shares& shares, bool follows_state = false) {
    emit(Exchange{.kind = ExchangeKind::kGather,
                  .shares = shares,
                  .part = part(id, shares),
                  .whole = whole(id),
                  .follows_state = follows_state});
  }

  void need_whole_residual() {
    if (residual_ != Residual::kOwnShare) return;
    gather(kResidual, residual_shares());
    residual_ = Residual::kBoth;
  }
  void need_own_residual() {
    if (residual_ != Residual::kWhole) return;
    const Shares shares = residual_shares();
    if (has(shares))
      emit(Exchange{ExchangeKind::kTake, shares, part(kResidual, shares), kResidual});
    residual_ = Residual::kBoth;
  }

  void copy_all(std::initializer_list<BufferId*> buffers,
                std::initializer_list<TensorId*> tensors) {
    for (BufferId* id : buffers) *id = whole(*id);
    for (TensorId* id : tensors) *id = held_.copy(*id);
  }

  TensorId experts_biases(TensorId id, Shares shares) {
    if (id == kNone) return kNone;
    shares.repeats = held_.source(id).columns / shares.starts[division_.ranks];
    return held_.rows(id, own(shares));
  }

  Project with_whole_input(Project project) {
    project.input = whole(project.input);
    project.norm = held_.copy(project.norm);
    return project;
  }
  Projection rows_of(Projection projection, const Runs& runs, BufferId output) {
    projection.weight = held_.rows(projection.weight, runs);
    projection.bias = held_.rows(projection.bias, runs);
    projection.sigmoid_scale = whole(projection.sigmoid_scale);
    projection.output = output;
    return projection;
  }

  void copy(const Project& original) {
    Project project = with_whole_input(original);
    for (Projection& each : projections_of(project)) {
      if (each.output == kResidual) {
        need_whole_residual();
        residual_ = Residual::kWhole;
      }
      each = rows_of(each, {{0, width(each.output)}}, whole(each.output));
    }
    emit(project);
  }

  void cut_rows(const Project& original, const Outputs& outputs) {
    Project project = with_whole_input(original);
    for (Projection& each : projections_of(project)) {
      const auto found = outputs.find(each.output);
      if (found == outputs.end()) refuse();
      each = rows_of(each, found->second, part(each.output, found->second));
    }
    emit(project);
  }

  void cut_into_residual(const Project& project) {
    if (project.projections[0].combine != Combine::kStore) need_own_residual();
    if (has(residual_shares())) cut_rows(project, {{kResidual, own(residual_shares())}});
    residual_ = Residual::kOwnShare;
  }

  void cut_and_gather(const Project& project) {
    const BufferId output = project.projections[0].output;
    const Shares shares = share_out(width(output) / kTileRows, kTileRows);
    if (width(output) % kTileRows != 0) return copy(project);
    if (has(shares)) cut_rows(project, {{output, own(shares)}});
    gather(output, shares);
  }

  void cut_activation(const Project& project, Activate op) {
    const BufferId hidden = op.gate;
    const Shares shares = share_out(width(hidden) / kTileRows, kTileRows);
    if (has(shares)) cut_rows(project, {{op.gate, own(shares)}, {op.up, own(shares)}});
    ++at_;
    if (has(shares)) {
      op.gate = part(op.gate, shares);
      op.up = part(op.up, shares);
      emit(op);
    }
    gather(hidden, shares);
  }

  void cut_attention(const Project& project, Attention op) {
    const std::uint32_t group = op.heads / op.kv_heads;
    // Rather than wait, the ranks that outnumber the KV heads keep copies of them.
    const bool copies_keys = division_.ranks % op.kv_heads == 0 && op.heads >= division_.ranks;
    const Shares heads = copies_keys ? share_out(op.heads, 1) : share_out(op.kv_heads, group);
    const Shares shares = times(heads, op.head_size);
    const BufferId output = op.output;
    if (has(heads)) {
      const Run queries = own(heads)[0];
      const Run kv_heads{queries.first / group, divide_up(queries.count, group)};
      const Runs keys = times(Runs{kv_heads}, op.head_size);
      const Outputs inputs{
          {op.query, times(own(shares), 1 + op.gated)}, {op.key, keys}, {op.value, keys}};
      cut_rows(project, inputs);
      for (BufferId* id : {&op.query, &op.key, &op.value}) *id = part(*id, inputs.at(*id));
      for (TensorId* id : {&op.query_norm, &op.key_norm, &op.frequencies}) *id = held_.copy(*id);
      op.sinks = held_.rows(op.sinks, {queries});
      op.output = part(output, shares);
      op.kv_heads = kv_heads.count;
      op.heads = queries.count;
      op.whole_group = group;
    }
    ++at_;
    if (has(heads)) emit(op);
    pass_on_heads(output, shares);
  }

  // Unless a key head's value heads are neighbours, a rank has several runs of them.
  void cut_delta_net(const Project& project, DeltaNet op) {
    const std::uint32_t bundle = std::max(op.bundled_keys, 1U);
    const Shares key_heads = share_out(op.key_heads / bundle, bundle);
    const std::uint32_t group = op.value_heads / op.key_heads;
    Shares heads = times(key_heads, op.has_adjacent_values != 0 ? group : 1);
    heads.repeats = op.has_adjacent_values != 0 ? 1 : group;
    const Shares shares = times(heads, op.head_size);
    const Shares outputs = op.bundled_keys != 0 ? times(key_heads, group * op.head_size) : shares;
    const BufferId output = op.output;
    if (has(heads)) {
      Shares queries_and_keys = times(key_heads, op.head_size);
      queries_and_keys.repeats = 2;
      Runs channels = own(queries_and_keys);
      for (const Run& run : own(shares)) {
        channels.push_back({2 * op.key_heads * op.head_size + run.first, run.count});
      }
      const Outputs inputs{{op.qkv, channels},
                           {op.gate, own(shares)},
                           {op.alpha, own(heads)},
                           {op.beta, own(heads)}};
      cut_rows(project, inputs);
      for (BufferId* id : {&op.qkv, &op.gate, &op.alpha, &op.beta}) *id = part(*id, inputs.at(*id));
      op.output = part(output, outputs);
      op.convolution = held_.rows(op.convolution, times(channels, kConvTaps));
      op.decay = held_.rows(op.decay, own(heads));
      op.alpha_bias = held_.rows(op.alpha_bias, own(heads));
      op.norm = held_.copy(op.norm);
      op.key_heads = total(own(key_heads));
      op.value_heads = total(own(heads));
    }
    ++at_;
    if (has(heads)) emit(op);
    pass_on_heads(output, outputs);
  }

  void pass_on_heads(BufferId output, const Shares& shares) {
    const auto* product = next<Project>();
    const Shares slices = slices_of(width(output));
    if (division_.output_cut == OutputCut::kBySlices && product != nullptr &&
        product->input == output && is_summed_in_slices(*product) && shares.repeats == 1 &&
        std::ranges::equal(shares.starts, slices.starts)) {
      return cut_into_slices(*product);
    }
    gather(output, shares, true);
  }

  void cut_feed_forward(const Project& first, const Project& second) {
    const BufferId hidden = second.input;
    if (is_summed_in_slices(second)) {
      cut_rows(first, {{hidden, own(slices_of(width(hidden)))}});
      return cut_into_slices(second);
    }
    const Shares shares = share_out(width(hidden) / kTileRows, kTileRows);
    if (has(shares)) cut_rows(first, {{hidden, own(shares)}});
    gather(hidden, shares);
  }

  bool is_summed_in_slices(const Project& project) const {
    const Projection& only = project.projections[0];
    return project.count == 1 && project.norm == kNone && only.output == kResidual &&
           only.combine == Combine::kAdd && only.bias == kNone && only.sigmoid_scale == kNone &&
           has_every_slice(width(project.input));
  }

  // For the next operation, of whose input the rank has its own slices. Each is a matrix of its
  // own, so that a backend sums it as it would within the whole.
  void cut_into_slices(const Project& project) {
    ++at_;
    need_whole_residual();
    const std::uint32_t columns = width(project.input);
    const std::uint32_t count = kSlices / division_.ranks;
    const Shares inputs = slices_of(columns);
    Exchange sum{ExchangeKind::kSum, residual_shares(), part(kResidual, residual_shares()),
                 kResidual};
    for (std::uint32_t index = 0; index < count; ++index) {
      const std::uint32_t first = first_column_of(columns, rank_ * count + index);
      const Run slice{first, first_column_of(columns, rank_ * count + index + 1) - first};
      sum.terms.at(index) = held_.buffer(kResidual, kFirstSlice + index, width(kResidual));
      emit(Project{.input = part(project.input, inputs),
                   .count = 1,
                   .projections = {{{held_.columns(project.projections[0].weight, slice),
                                     sum.terms.at(index), Combine::kSlice}}},
                   .first_column = first - inputs.starts[rank_]});
    }
    emit(sum);
    residual_ = Residual::kBoth;
  }

  static std::uint32_t first_column_of(std::uint32_t columns, std::uint32_t slice) {
    return slice_start(columns / kUnitColumns, slice) * kUnitColumns;
  }
  Shares slices_of(std::uint32_t columns) const {
    Shares shares{.repeats = 1};
    for (std::uint32_t rank = 0; rank <= division_.ranks; ++rank) {
      shares.starts[rank] = first_column_of(columns, rank * kSlices / division_.ranks);
    }
    return shares;
  }

  const Program& whole_;
  Division division_;
  std::uint32_t rank_;
  Holdings& held_;
  std::size_t at_ = 0;
  Residual residual_ = Residual::kWhole;
};

}  // namespace

RankProgram rank_of(const Program& whole, const Division& division, std::uint32_t rank) {
  RankProgram out{{.stage = whole.stage,
                   .stage_count = whole.stage_count,
                   .rank = {.index = rank,
                            .count = division.ranks,
                            .has_peer = division.has_peers,
                            .packet_ns = division.packet_ns},
                   .capacity = whole.capacity}};
  Holdings held(whole, out);
  Cutter model(whole, division, rank, held);
  model.run();
  out.program.operations = std::move(model.operations);
  out.origins = std::move(model.origins);
  if (!whole.has_drafter()) return out;
  const Program view = drafter_of(whole);
  Cutter drafter(view, division, rank, held);
  drafter.run();
  out.program.drafter.operations = std::move(drafter.operations);
  for (auto* list : {&out.program.operations, &out.program.drafter.operations}) {
    std::get<Predict>(list->back()).tells_all_ranks = 1;
  }
  return out;
}

}  // namespace diemux::kernels
