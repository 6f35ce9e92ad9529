// Draws tokens as kernels/ops/sampling.h describes, a block for each output.

#include "kernels/cuda/device/math.cuh"

namespace diemux::kernels::cuda {
namespace {

// A value and its token in one integer: the highest value is the largest, then the lowest token.
DEVICE u64 rank_of(float value, u32 token) {
  return u64{order_key(value)} << 32 | ~token;
}
DEVICE u32 token_of(u64 rank) {
  return ~static_cast<u32>(rank);
}
DEVICE float value_of(u64 rank) {
  return from_order_key(static_cast<u32>(rank >> 32));
}

class Sampler {
 public:
  DEVICE Sampler(const SampleArgs& args, u32 output)
      : args_(args),
        row_(args.rows[args.output_rows[output]]),
        settings_(args.step->control.spans[row_.span].sampling),
        filter_(filter_index(args.step->control, row_.span, args.output_rows[output])),
        mailbox_(mailbox_of(args.ring, args.step->number)),
        vocabulary_(args.ring.layout.vocabulary),
        output_(args.step->control.drafting.first_prediction + output),
        raw_(args.logits + u64{output} * vocabulary_),
        candidates_(args.candidates + u64{block_x()} * vocabulary_),
        result_(args.predictions[output_]) {}

  DEVICE void run() {
    if (thread_index() < sizeof(Prediction) / 4) {
      reinterpret_cast<u32*>(&result_)[thread_index()] = 0;
    }
    if (settings_.wants_logits) send_logits();
    const u64 raw_best = best_if_finite();
    if (raw_best == ~u64{0}) return fail(PredictionStatus::kNotFinite);

    const bool is_adjusted = sizes().adjustment_count > 0 || sizes().has_mask;
    const float* logits = is_adjusted ? adjust() : raw_;
    const u64 best = is_adjusted ? best_below(logits, ~u64{0}) : raw_best;
    if (value_of(best) == -kInfinity) return fail(PredictionStatus::kNoToken);
    const bool draws = settings_.temperature > 0 && value_of(best) < kInfinity;
    const u32 token = draws ? draw(logits, value_of(best)) : token_of(best);
    if (thread_index() == 0) result_.chosen.token = token;
    if (settings_.wants_logprob) report_logprobs(token, raw_best);
  }

 private:
  DEVICE const FilterSizes& sizes() const { return args_.step->control.filters[filter_]; }

  // Calls visit(token, logit) for this thread's share, with several loads in flight.
  template <typename Visit>
  DEVICE void for_each_logit(const float* logits, Visit visit) const {
    constexpr u32 kBurst = 8;
    for (u32 first = thread_index(); first < vocabulary_; first += kBurst * kSampleThreads) {
      float loaded[kBurst];
      UNROLL
      for (u32 n = 0; n < kBurst; ++n) {
        loaded[n] = logits[smaller(first + n * kSampleThreads, vocabulary_ - 1)];
      }
      UNROLL
      for (u32 n = 0; n < kBurst; ++n) {
        if (first + n * kSampleThreads < vocabulary_) visit(first + n * kSampleThreads, loaded[n]);
      }
    }
  }

  DEVICE void fail(PredictionStatus status) const {
    if (thread_index() == 0) result_.status = status;
  }

  DEVICE void send_logits() const {
    float* to =
        reinterpret_cast<float*>(mailbox_ + args_.ring.layout.logits) + u64{output_} * vocabulary_;
    for_each_logit(raw_, [&](u32 token, float logit) { to[token] = logit; });
    fence_system();
  }

  // All ones if a logit is not finite. Every step pays for this pass, so it is kept lean.
  DEVICE u64 best_if_finite() const {
    float best = -kInfinity;
    u32 best_token = 0;
    float poison = 0;
    for_each_logit(raw_, [&](u32 token, float logit) {
      poison = fused(logit, 0, poison);
      if (logit > best) best_token = token;
      best = larger(best, logit);
    });
    return block_reduce<Max>(poison == 0 ? rank_of(best, best_token) : ~u64{0});
  }

  DEVICE u64 best_below(const float* logits, u64 limit) const {
    u64 best = 0;
    for_each_logit(logits, [&](u32 token, float logit) {
      const u64 rank = rank_of(logit, token);
      if (rank < limit && rank > best) best = rank;
    });
    return block_reduce<Max>(best);
  }

  DEVICE const float* adjust() const {
    const RingLayout& layout = args_.ring.layout;
    float* adjusted = args_.adjusted + u64{block_x()} * vocabulary_;
    for_each_logit(raw_, [&](u32 token, float logit) { adjusted[token] = logit; });
    sync_block();
    const auto* list = reinterpret_cast<const Adjustment*>(mailbox_ + layout.adjustments) +
                       filter_ * kMaxAdjustments;
    for (u32 i = thread_index(); i < sizes().adjustment_count; i += kSampleThreads) {
      // The lists are outside the control block's checksum.
      const u32 token = smaller(load_fresh(&list[i].token), vocabulary_ - 1);
      const float penalty = load_fresh(&list[i].penalty);
      const float logit = raw_[token];
      adjusted[token] =
          (logit > 0 ? divide(logit, penalty) : logit * penalty) + load_fresh(&list[i].bias);
    }
    sync_block();
    if (!sizes().has_mask) return adjusted;

    // A warp fetches 32 words in one trip over the link, then applies each.
    const u32* mask =
        reinterpret_cast<const u32*>(mailbox_ + layout.masks) + filter_ * layout.mask_words;
    for (u32 first = warp_index() * kWarpLanes; first < layout.mask_words;
         first += kSampleThreads) {
      const u32 word = load_fresh(mask + smaller(first + lane_index(), layout.mask_words - 1));
      for (u32 n = 0; n < kWarpLanes; ++n) {
        const u32 token = (first + n) * 32 + lane_index();
        const bool is_allowed = (shuffle_from(word, n) >> lane_index() & 1) != 0;
        if (token < vocabulary_ && !is_allowed) adjusted[token] = -kInfinity;
      }
    }
    sync_block();
    return adjusted;
  }

  // Lists the tokens whose logit passes, in an order on which nothing may depend.
  template <typename Passes>
  DEVICE u32 list_candidates(const float* logits, Passes passes) const {
    SHARED u32 count;
    sync_block();
    if (thread_index() == 0) count = 0;
    sync_block();
    u32 mine = 0;
    for_each_logit(logits, [&](u32, float logit) { mine += passes(logit); });
    u32 next = mine > 0 ? atomic_add(&count, mine) : 0;
    for_each_logit(logits, [&](u32 token, float logit) {
      if (passes(logit)) candidates_[next++] = {token, logit};
    });
    sync_block();
    return count;
  }

  // The total weight of the candidates whose key is above `key`.
  template <typename Weigh>
  DEVICE u64 weight_above(u32 count, u32 key, Weigh weigh) const {
    u64 sum = 0;
    for (u32 i = thread_index(); i < count; i += kSampleThreads) {
      const float logit = candidates_[i].logit;
      if (order_key(logit) > key) sum += weigh(logit);
    }
    return block_reduce(sum);
  }

  // The lowest logit that has less than `limit` of weight above it, by bisection.
  template <typename Weigh>
  DEVICE float lowest_kept(u32 count, float peak, u64 limit, Weigh weigh) const {
    u32 low = order_key(-kInfinity);
    u32 high = order_key(peak);
    while (low < high) {
      const u32 middle = low + (high - low) / 2;
      if (weight_above(count, middle, weigh) < limit) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return from_order_key(high);
  }

  DEVICE u32 draw(const float* logits, float peak) const {
    const float temperature = settings_.temperature;
    const auto score = [&](float logit) {
      return logit == peak ? 0 : divide(logit - peak, temperature);
    };
    const auto mass = [&](float logit) {
      return static_cast<u64>(exponential(score(logit)) * kMassScale);
    };
    u32 count = list_candidates(logits, [&](float logit) { return score(logit) >= kLowestScore; });
    if (settings_.top_k > 0 && settings_.top_k < count) {
      const float kth = lowest_kept(count, peak, settings_.top_k, [](float) { return u64{1}; });
      count = list_candidates(logits, [&](float logit) { return logit >= kth; });
    }
    float lowest = -kInfinity;
    if (settings_.top_p < 1) {
      const double limit = static_cast<double>(weight_above(count, 0, mass)) * settings_.top_p;
      lowest = lowest_kept(count, peak, static_cast<u64>(__builtin_ceil(limit)), mass);
    }

    const u32 position = row_.position + args_.step->control.drafting.draw_shift;
    u64 best = 0;
    for (u32 i = thread_index(); i < count; i += kSampleThreads) {
      const Candidate candidate = candidates_[i];
      const float own_score = score(candidate.logit);
      const bool is_likely = own_score == 0 || exponential(own_score) >= settings_.min_p;
      if (candidate.logit < lowest || !is_likely) continue;
      const float uniform = uniform_draw(settings_.seed, position, candidate.token);
      best = Max{}(best, rank_of(own_score - logarithm(-logarithm(uniform)), candidate.token));
    }
    return token_of(block_reduce<Max>(best));
  }

  DEVICE void report_logprobs(u32 token, u64 best) const {
    const float peak = value_of(best);
    float sum = 0;
    for_each_logit(raw_, [&](u32, float logit) { sum += exponential(logit - peak); });
    const float log_sum = logarithm(block_reduce(sum));
    if (thread_index() == 0) result_.chosen.logprob = raw_[token] - peak - log_sum;
    for (u32 n = 0; n < smaller(settings_.top_logprobs, vocabulary_); ++n) {
      if (n > 0) best = best_below(raw_, best);
      if (thread_index() == 0) result_.top[n] = {token_of(best), value_of(best) - peak - log_sum};
    }
  }

  const SampleArgs& args_;
  const Row& row_;
  const Sampling& settings_;
  const u32 filter_;
  u8* const mailbox_;
  const u32 vocabulary_;
  const u32 output_;  // Among all predictions of the step.
  const float* const raw_;
  Candidate* const candidates_;
  Prediction& result_;
};

}  // namespace

KERNEL(sample, SampleArgs, kSampleThreads, 1) {
  for (u32 output = block_x(); output < args.step->control.output_count; output += blocks_x()) {
    Sampler(args, output).run();
    sync_block();
  }
}

}  // namespace diemux::kernels::cuda
