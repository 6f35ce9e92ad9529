// The gated delta rule, for heads of VARIANT dimensions. Compiled once for each size.
//
// A head's state stays in registers while its rows pass. Its columns (value dimensions) do not
// depend on each other, and four threads share one. Generated rows take one kernel. Prompt rows
// take three, so that only the recurrence itself is sequential.

#include "kernels/cuda/device/math.cuh"

namespace diemux::kernels::cuda {
namespace {

constexpr u32 kSize = VARIANT;
constexpr u32 kLaneChannels = kSize / kWarpLanes;
constexpr u32 kHeadThreads = kSize * kDeltaColumnLanes;
constexpr u32 kScanThreads = kDeltaScanColumns * kDeltaColumnLanes;
constexpr u32 kScanRows = 16;  // Staged at a time.

// A row's channels are vectors of kSize: the queries, the keys, then the values.
DEVICE u32 vector_count(const DeltaNetArgs& args) {
  return 2 * args.key_heads + args.value_heads;
}
DEVICE u32 channel_count(const DeltaNetArgs& args) {
  return vector_count(args) * kSize;
}

DEVICE u32 key_head_of(const DeltaNetArgs& args, u32 head) {
  return head / args.adjacent_values % args.key_heads;
}
// True for one of each key head's value heads.
DEVICE bool stands_for_key(const DeltaNetArgs& args, u32 head) {
  return head == key_head_of(args, head) * args.adjacent_values;
}

// `part` is 0 for a value head's query, 1 for its key and 2 for its value.
DEVICE u32 vector_of(const DeltaNetArgs& args, u32 head, u32 part) {
  return part * args.key_heads + (part < 2 ? key_head_of(args, head) : head);
}

DEVICE float* output_of(const DeltaNetArgs& args, u32 row, u32 head) {
  return args.output + (row * args.value_heads + args.output_order.place_of(head)) * kSize;
}

DEVICE float* state_of(const DeltaNetArgs& args, u32 state) {
  return args.states + u64{state} * args.state_floats;
}

DEVICE float* history_at(const DeltaNetArgs& args, u32 state, u32 position) {
  return state_of(args, state) + args.value_heads * kSize * kSize +
         position % kConvHistory * channel_count(args);
}

// A warp convolves one vector at a position, and gives queries and keys unit length.
// `inputs_before(n)` gives the raw inputs n positions earlier.
template <typename Inputs>
DEVICE void convolve_at(const DeltaNetArgs& args, u32 position, u32 vector, float* to,
                        Inputs inputs_before) {
  float values[kLaneChannels];
  float squares = 0;
  UNROLL
  for (u32 n = 0; n < kLaneChannels; ++n) {
    const u32 channel = vector * kSize + n * kWarpLanes + lane_index();
    const Float4 taps = load_constant(reinterpret_cast<const Float4*>(args.convolution) + channel);
    float sum = 0;
    UNROLL
    for (u32 tap = 0; tap < kConvHistory; ++tap) {
      const u32 back = kConvHistory - 1 - tap;
      const float* inputs = inputs_before(back);
      sum = fused(taps[tap], back <= position ? inputs[channel] : 0, sum);
    }
    values[n] = sum;
  }
  UNROLL
  for (float& value : values) {
    value = silu(value);
    squares = fused(value, value, squares);
  }
  const float scale =
      vector < 2 * args.key_heads ? rsqrt_approx(warp_reduce(squares) + args.epsilon) : 1;
  UNROLL
  for (u32 n = 0; n < kLaneChannels; ++n) to[n * kWarpLanes + lane_index()] = values[n] * scale;
}

// `earlier_rows` of the sequence are in this step; inputs before those come from the history.
DEVICE void convolve(const DeltaNetArgs& args, u32 row, u32 earlier_rows, u32 vector, float* to) {
  const u32 position = args.rows[row].position;
  const u32 state = args.rows[row].state;
  convolve_at(args, position, vector, to, [&](u32 back) -> const float* {
    return back <= earlier_rows ? args.qkv + (row - back) * channel_count(args)
                                : history_at(args, state, position - back);
  });
}

// By a warp.
DEVICE void copy_vector(u32 vector, const float* from, float* to) {
  for (u32 i = vector * kSize + lane_index(); i < (vector + 1) * kSize; i += kWarpLanes) {
    to[i] = from[i];
  }
}

// A warp keeps one vector of a row's raw inputs for the rows to come.
DEVICE void remember(const DeltaNetArgs& args, u32 row, u32 vector) {
  copy_vector(vector, args.qkv + row * channel_count(args),
              history_at(args, args.rows[row].state, args.rows[row].position));
}

// How much of the state stays, and how strongly the row writes to it.
DEVICE Float2 gates_for(const DeltaNetArgs& args, u32 head, Float2 alpha_and_beta) {
  const float x = alpha_and_beta[0] + args.alpha_bias[head];
  const float softplus = larger(x, 0) + log_one_plus(exponential(-__builtin_fabsf(x)));
  return Float2{exponential(args.decay[head] * softplus), sigmoid(alpha_and_beta[1])};
}

DEVICE Float2 raw_gates(const DeltaNetArgs& args, u32 row, u32 head) {
  return Float2{args.alpha[row * args.value_heads + head],
                args.beta[row * args.value_heads + head]};
}

DEVICE Float2 gates_of(const DeltaNetArgs& args, u32 row, u32 head) {
  return gates_for(args, head, raw_gates(args, row, head));
}

// One thread's quarter of a column of a head's state.
class ColumnPart {
 public:
  // `thread` counts through the head's kHeadThreads.
  DEVICE ColumnPart(const DeltaNetArgs& args, u32 state, u32 head, u32 thread, bool is_new)
      : stored_(reinterpret_cast<Float4*>(state_of(args, state) + head * kSize * kSize) + thread) {
    UNROLL
    for (u32 i = 0; i < kQuads; ++i) {
      quads_[i] = is_new ? Float4{0, 0, 0, 0} : stored_[i * kHeadThreads];
    }
  }

  // Takes one row in, and returns the column's output for it.
  DEVICE float advance(const float* query, const float* key, float value, Float2 gates) {
    const u32 part = thread_index() % kDeltaColumnLanes * 4;
    Float4 keys[kQuads];
    Float4 dot = {0, 0, 0, 0};
    UNROLL
    for (u32 i = 0; i < kQuads; ++i) {
      keys[i] = view<Float4>(key + 4 * kDeltaColumnLanes * i + part);
      UNROLL
      for (u32 j = 0; j < 4; ++j) dot[j] = fused(quads_[i][j], keys[i][j], dot[j]);
    }
    const float change = gates[1] * fused(-gates[0], total(dot), value);
    dot = Float4{0, 0, 0, 0};
    UNROLL
    for (u32 i = 0; i < kQuads; ++i) {
      const Float4 queries = view<Float4>(query + 4 * kDeltaColumnLanes * i + part);
      UNROLL
      for (u32 j = 0; j < 4; ++j) {
        quads_[i][j] = fused(keys[i][j], change, gates[0] * quads_[i][j]);
        dot[j] = fused(quads_[i][j], queries[j], dot[j]);
      }
    }
    constexpr float kInverseRoot = kSize == 128  ? 0.0883883476F
                                   : kSize == 64 ? 0.125F
                                                 : 0.176776695F;
    return total(dot) * kInverseRoot;
  }

  DEVICE void store() const {
    UNROLL
    for (u32 i = 0; i < kQuads; ++i) stored_[i * kHeadThreads] = quads_[i];
  }

 private:
  static constexpr u32 kQuads = kSize / kDeltaColumnLanes / 4;

  DEVICE static float total(Float4 dot) {
    return warp_reduce((dot[0] + dot[1]) + (dot[2] + dot[3]), kDeltaColumnLanes);
  }

  Float4* stored_;
  Float4 quads_[kQuads];
};

// A warp normalises and gates one head's output.
DEVICE void finish_head(const DeltaNetArgs& args, u32 row, u32 head, const float* raw) {
  const u32 offset = (row * args.value_heads + head) * kSize;
  float* output = output_of(args, row, head);
  float values[kLaneChannels];
  float squares = 0;
  UNROLL
  for (u32 n = 0; n < kLaneChannels; ++n) {
    const u32 i = n * kWarpLanes + lane_index();
    squares = fused(raw[i], raw[i], squares);
    values[n] = raw[i] * args.norm[i] * silu(args.gate[offset + i]);
  }
  const float scale = inverse_rms(warp_reduce(squares), kSize, args.epsilon);
  UNROLL
  for (u32 n = 0; n < kLaneChannels; ++n) {
    output[n * kWarpLanes + lane_index()] = values[n] * scale;
  }
}

// One value head of a span's generated rows, after those that it replays from its journal. Both
// take the very steps of a lone row, and so give its bits.
class Run {
 public:
  DEVICE Run(const DeltaNetArgs& args, const Span& span)
      : args_(args),
        span_(span),
        first_(span.position - span.replayed),
        end_(span.position + span.row_count),
        settled_(end_ - span.unsettled) {}

  DEVICE void run() const {
    SHARED float vectors[kMaxDecodeRows][4][kSize];  // Query, key, value, output.
    SHARED Float2 gates[kMaxDecodeRows];
    ColumnPart part(args_, span_.state, head(), thread_index(), first_ == 0);
    const u32 column = thread_index() / kDeltaColumnLanes;
    UNROLL_BY(1)
    for (u32 at = first_; at < end_; at += kMaxDecodeRows) {
      const u32 count = smaller(end_ - at, kMaxDecodeRows);
      if (thread_index() < count) {
        gates[thread_index()] = gates_for(args_, head(), raw_gates_at(at + thread_index()));
      }
      for_each_vector(at, at + count, [&](u32 position, u32 which) {
        convolve_at(args_, position, vector_of(args_, head(), which), vectors[position - at][which],
                    [&](u32 back) { return inputs_at(position - back); });
      });
      sync_block();
      UNROLL_BY(1)
      for (u32 r = 0; r < count; ++r) {
        const float output =
            part.advance(vectors[r][0], vectors[r][1], vectors[r][2][column], gates[r]);
        if (thread_index() % kDeltaColumnLanes == 0) vectors[r][3][column] = output;
        if (at + r + 1 == settled_) part.store();
      }
      sync_block();
      UNROLL_BY(1)
      for (u32 r = warp_index(); r < count; r += kWarps) {
        if (at + r >= span_.position) finish_head(args_, row_at(at + r), head(), vectors[r][3]);
      }
    }
    write_journal();
    write_history();
  }

 private:
  static constexpr u32 kWarps = kHeadThreads / kWarpLanes;

  DEVICE static u32 head() { return block_x(); }
  DEVICE u32 row_at(u32 position) const { return span_.first_row + position - span_.position; }

  // The inputs, and then each head's alpha and beta.
  DEVICE float* journal_at(u32 position) const {
    return state_of(args_, span_.journal) +
           position % args_.journal_rows * (channel_count(args_) + 2 * args_.value_heads);
  }
  DEVICE Float2& journal_gates(u32 position) const {
    return view<Float2>(journal_at(position) + channel_count(args_) + 2 * head());
  }
  DEVICE const float* inputs_at(u32 position) const {
    if (position >= span_.position) return args_.qkv + row_at(position) * channel_count(args_);
    return position >= first_ ? journal_at(position) : history_at(args_, span_.state, position);
  }
  DEVICE Float2 raw_gates_at(u32 position) const {
    return position >= span_.position ? raw_gates(args_, row_at(position), head())
                                      : journal_gates(position);
  }

  // The warps share out the query, key and value of each position.
  template <typename Visit>
  DEVICE static void for_each_vector(u32 first, u32 end, Visit visit) {
    UNROLL_BY(1)
    for (u32 task = warp_index(); task < 3 * (end - first); task += kWarps) {
      visit(first + task / 3, task % 3);
    }
  }

  // No block reads these entries in this launch.
  DEVICE void write_journal() const {
    const u32 first = settled_ > span_.position ? settled_ : span_.position;
    for_each_vector(first, end_, [&](u32 position, u32 which) {
      if (which < 2 && !stands_for_key(args_, head())) return;
      copy_vector(vector_of(args_, head(), which), inputs_at(position), journal_at(position));
      if (which == 2 && lane_index() == 0) journal_gates(position) = raw_gates_at(position);
    });
  }

  // Several heads read a query's and a key's history, so the last of them writes it.
  DEVICE void write_history() const {
    const bool is_last =
        arrives_last(args_.arrivals + block_y() * args_.key_heads + key_head_of(args_, head()),
                     args_.value_heads / args_.key_heads);
    const u32 count = smaller(settled_ - first_, kConvHistory - 1);
    for_each_vector(settled_ - count, settled_, [&](u32 position, u32 which) {
      if (which < 2 && !is_last) return;
      copy_vector(vector_of(args_, head(), which), inputs_at(position),
                  history_at(args_, span_.state, position));
    });
  }

  const DeltaNetArgs& args_;
  const Span& span_;
  const u32 first_;
  const u32 end_;
  const u32 settled_;
};

}  // namespace

// A block for each value head and span.
KERNEL_WITHIN(DIEMUX_JOIN(delta_run_, VARIANT), DeltaNetArgs, 128) {
  if (block_y() >= args.step->control.span_count) return;
  Run(args, args.step->control.spans[block_y()]).run();
}

// A block for each value head and row. The history entry that it writes is one that no block reads.
KERNEL_WITHIN(DIEMUX_JOIN(delta_step_, VARIANT), DeltaNetArgs, 80) {
  SHARED float vectors[4][kSize];  // Query, key, value, output.
  const u32 head = block_x();
  const u32 row = block_y();
  if (row >= args.step->control.row_count) return;
  ColumnPart part(args, args.rows[row].state, head, thread_index(), args.rows[row].position == 0);
  const Float2 gates = gates_of(args, row, head);
  if (warp_index() < 3) {
    convolve(args, row, 0, vector_of(args, head, warp_index()), vectors[warp_index()]);
  }
  sync_block();
  const u32 column = thread_index() / kDeltaColumnLanes;
  const float output = part.advance(vectors[0], vectors[1], vectors[2][column], gates);
  if (thread_index() % kDeltaColumnLanes == 0) vectors[3][column] = output;
  part.store();
  sync_block();
  if (warp_index() == 3) {
    finish_head(args, row, head, vectors[3]);
  } else if (warp_index() == 2 || (warp_index() < 2 && stands_for_key(args, head))) {
    remember(args, row, vector_of(args, head, warp_index()));
  }
}

KERNEL(DIEMUX_JOIN(delta_convolve_, VARIANT), DeltaNetArgs, kBlockThreads, 1) {
  const u32 row = block_y();
  const u32 vector = block_x() * kBlockWarps + warp_index();
  if (row >= args.step->control.row_count || vector >= vector_count(args)) return;
  const u32 first_row = args.step->control.spans[args.rows[row].span].first_row;
  convolve(args, row, row - first_row, vector,
           args.convolved + row * channel_count(args) + vector * kSize);
}

// A block for each kDeltaScanColumns of each value head and span.
KERNEL(DIEMUX_JOIN(delta_scan_, VARIANT), DeltaNetArgs, kScanThreads, 2) {
  SHARED float queries_and_keys[kScanRows][2][kSize];
  SHARED float values[kScanRows][kDeltaScanColumns];
  SHARED Float2 gates[kScanRows];
  if (block_z() >= args.step->control.span_count) return;
  const Span& span = args.step->control.spans[block_z()];
  const u32 head = block_y();
  const u32 first_column = block_x() * kDeltaScanColumns;
  const u32 column = thread_index() / kDeltaColumnLanes;
  const u32 end = span.first_row + span.row_count;
  ColumnPart part(args, span.state, head, block_x() * kScanThreads + thread_index(),
                  span.position == 0);

  for (u32 first = span.first_row; first < end; first += kScanRows) {
    const auto source = [&](u32 r, u32 vector_part, u32 at) {
      return load_constant(&view<Float4>(args.convolved +
                                         smaller(first + r, end - 1) * channel_count(args) +
                                         vector_of(args, head, vector_part) * kSize + at));
    };
    sync_block();
    UNROLL
    for (u32 n = 0; n < kScanRows * 2 * kSize; n += 4 * kScanThreads) {
      const u32 i = n + 4 * thread_index();
      view<Float4>(&queries_and_keys[0][0][0] + i) =
          source(i / (2 * kSize), i / kSize % 2, i % kSize);
    }
    static_assert(kScanRows * kDeltaScanColumns == 4 * kScanThreads);
    view<Float4>(&values[0][0] + 4 * thread_index()) =
        source(4 * thread_index() / kDeltaScanColumns, 2,
               first_column + 4 * thread_index() % kDeltaScanColumns);
    if (thread_index() < kScanRows) {
      gates[thread_index()] = gates_of(args, smaller(first + thread_index(), end - 1), head);
    }
    sync_block();

    for (u32 r = 0; r < smaller(kScanRows, end - first); ++r) {
      const float output =
          part.advance(queries_and_keys[r][0], queries_and_keys[r][1], values[r][column], gates[r]);
      if (thread_index() % kDeltaColumnLanes == 0) {
        output_of(args, first + r, head)[first_column + column] = output;
      }
    }
  }
  part.store();
}

KERNEL(DIEMUX_JOIN(delta_finish_, VARIANT), DeltaNetArgs, kBlockThreads, 1) {
  const u32 row = block_y();
  const u32 vector = block_x() * kBlockWarps + warp_index();
  if (row >= args.step->control.row_count || vector >= vector_count(args)) return;
  const Span& span = args.step->control.spans[args.rows[row].span];
  if (row + kConvHistory > span.first_row + span.row_count) remember(args, row, vector);
  if (vector < args.value_heads) {
    finish_head(args, row, vector, output_of(args, row, vector));
  }
}

}  // namespace diemux::kernels::cuda
