// All SMs find the largest logit of each group of tokens. One block for each row then filters and draws, and reads
// again only the groups that matter.
#include "sampling/adjustments.hpp"
#include "sampling/candidates.hpp"
#include "sampling/trace.hpp"

namespace tilejit::kernels {
namespace {

class Sampler {
 public:
  explicit Sampler(const SampleParameters& parameters) : has_(parameters) {}

  void trace() const {
    find_tops();
    for (auto row : T::Kernel(rows_, {.threads = has_.seeds ? groups_.threads : 128, .early_start = true})) choose(row);
    if (has_.accepted) count_accepted();
  }

 private:
  static constexpr int survey_threads = 128;

  void find_tops() const {
    const int together = groups_.together(survey_threads);
    const T::KernelOptions options{.threads = survey_threads, .order = T::BlockOrder::linear, .early_start = true};
    for (auto [part, row] : T::Kernel(parts_, rows_, options)) {
      const T::Tile logits = groups_.alloc(survey_threads, "logits");
      const auto first = part * together * groups_.size;
      for (auto [i, j] : T::Parallel(together, groups_.size)) logits(i, j) = logits_(row, first + i * groups_.size + j);
      if (has_.adjusts()) {
        adjustments_.apply(logits, row, first, survey_threads);
        for (auto [i, j] : T::Parallel(together, groups_.size))
          adjusted_(row, first + i * groups_.size + j) = logits(i, j);
      }
      const auto tops = T::alloc_fragment({together}, T::f32, "tops");
      T::reduce_max(logits, tops, {.propagate_nan = true});
      T::copy(tops, tops_(row, part * together));
    }
  }

  void choose(const T::Expr& row) const {
    const int together = groups_.together(groups_.threads);
    const auto tops = T::alloc_fragment({T::ceildiv(groups_.count, together) * together}, T::f32, "tops");
    const auto top = T::alloc_fragment({1}, T::f32, "top");
    const auto top_group = T::alloc_fragment({1}, T::i32, "top_group");
    const auto temperature = setting_or(temperature_, row, 1.0F), top_p = setting_or(top_p_, row, 1.0F),
               min_p = setting_or(min_p_, row, 0.0F), top_k = setting_or(top_k_, row, 0);
    T::copy(tops_(row, 0), tops, {.pad = -INFINITY});
    T::reduce_argmax(tops, top, top_group, {.propagate_nan = true});

    const auto are_good =
        temperature >= 0 && temperature < T::infinity(T::f32) && top_p >= 0 && top_p <= 1 && min_p >= 0 && min_p <= 1;
    T::expect(
        are_good,
        "temperature must be finite and 0 or more, and top_p and min_p from 0 to 1 (row, temperature, top_p, min_p)",
        row, temperature, top_p, min_p);
    T::If(!(are_good && top(0) > -T::infinity(T::f32)), [&] {
      tokens_(row) = -1;
      T::Return();
    });
    if (!has_.seeds) return take_first_best(row, top_group(0));
    T::If(temperature == 0, [&] { take_first_best(row, top_group(0)); }).Else([&] {
      Candidates candidates(groups_, {adjusted_, row, tops, top(0), temperature});
      if (has_.top_k) T::If(top_k > 0 && top_k < has_.logits.vocabulary, [&] { candidates.keep_top_k(top_k); });
      if (has_.top_p) T::If(top_p < 1, [&] { candidates.keep_top_p(top_p); });
      if (has_.min_p) T::If(min_p > 0, [&] { candidates.keep_min_p(min_p); });
      draw(row, candidates);
    });
  }

  void take_first_best(const T::Expr& row, const T::Expr& group) const {
    const auto logits = T::alloc_fragment({groups_.size}, T::f32, "best_group"),
               top = T::alloc_fragment({1}, T::f32, "top");
    const auto place = T::alloc_fragment({1}, T::i32, "place");
    T::copy(adjusted_(row, group * groups_.size), logits);
    T::reduce_argmax(logits, top, place);
    tokens_(row) = group * groups_.size + place(0);
  }

  void draw(const T::Expr& row, Candidates& candidates) const {
    const T::Expr seed = (*seeds_)(row), position = (*positions_)(row);
    const auto uniform = [&](const T::Expr& index) { return T::random_uniform(seed, position, index); };
    const T::Expr total = candidates.weigh();
    if (!has_.draft_probs) {
      tokens_(row) = candidates.draw(uniform(0), uniform(1));
      return;
    }
    // A draft is accepted with the probability p / q. Otherwise the token is drawn from what p has more than q.
    const T::Expr draft = (*drafts_)(row);
    const auto has_draft = draft >= 0 && draft < has_.logits.vocabulary;
    auto drafted = T::alloc_var(T::f32, T::select(has_draft, total, 0), "drafted");
    const auto rest = [&](const T::Expr& weight, const T::Expr& token) {
      return T::max(weight - T::select(drafted > 0, drafted * (*draft_probs_)(row, token), 0), 0);
    };
    const auto weight = candidates.weight_of(T::cast(T::f32, adjusted_(row, draft)));
    T::If(has_draft && uniform(2) * total * (*draft_probs_)(row, draft) < weight, [&] {
      tokens_(row) = draft;
    }).Else([&] {
      T::If(has_draft, [&] {
        // Nothing is left only where the two differ by no more than their rounding.
        T::If(candidates.weigh(rest) == 0, [&] {
          drafted = 0;
          candidates.weigh();
        });
      });
      // The drafter may have the same seed, and then numbers 0 and 1 chose the draft that was just rejected.
      const auto first = T::select(has_draft, 3, 0);
      tokens_(row) = candidates.draw(uniform(first), uniform(first + 1), rest);
    });
    const T::Expr probability = (*draft_probs_)(row, draft);
    T::If(has_draft && !(probability >= 0 && probability <= 1.001F), [&] { tokens_(row) = -1; });
  }

  void count_accepted() const {
    constexpr int threads = 128;
    const auto batch = T::dynamic("batch");
    const T::Tensor starts("row_starts", {batch + 1}, T::i32),
        accepted("accepted", {batch}, T::i32, {.exclusive = true});
    for (auto block : T::Kernel(T::ceildiv(batch, threads), {.threads = threads, .early_start = true})) {
      for (auto i : T::Parallel(threads)) {
        const auto sequence = block * threads + i;
        const auto first = T::clamp(starts(sequence), 0, rows_), end = T::min(starts(sequence + 1), rows_);
        auto row = T::alloc_var(T::i32, first, "row");
        T::While([&] { return row < end && tokens_(row) >= 0 && tokens_(row) == (*drafts_)(row); }, [&] { row += 1; });
        accepted(sequence) = row - first;
      }
    }
  }

  std::optional<T::Tensor> declare_setting(bool is_given, std::string_view name, DType dtype) const {
    return tensor_if(is_given, name, {rows_}, dtype);
  }

  const SampleParameters& has_;
  const TokenGroups groups_{has_.logits.vocabulary};
  const int parts_ = T::ceildiv(groups_.count, groups_.together(survey_threads));
  const int padded_groups_ = parts_ * groups_.together(survey_threads);
  const T::Expr rows_ = T::dynamic("rows");

  const T::Tensor logits_ = declare_logits(has_.logits);
  const T::Tensor tokens_{"tokens", {rows_}, T::i32, {.exclusive = true}};
  const std::optional<T::Tensor> temperature_ = declare_setting(has_.temperature, "temperature", T::f32),
                                 top_k_ = declare_setting(has_.top_k, "top_k", T::i32),
                                 top_p_ = declare_setting(has_.top_p, "top_p", T::f32),
                                 min_p_ = declare_setting(has_.min_p, "min_p", T::f32),
                                 seeds_ = declare_setting(has_.seeds, "seeds", T::i64),
                                 positions_ = declare_setting(has_.seeds, "positions", T::i32);
  const Adjustments adjustments_{has_};
  const std::optional<T::Tensor> drafts_ = declare_setting(has_.has_drafts(), "drafts", T::i32),
                                 draft_probs_ = tensor_if(has_.draft_probs, "draft_probs",
                                                          {rows_, has_.logits.vocabulary}, T::f32);

  const T::Buffer tops_ = T::alloc_global({rows_, padded_groups_}, T::f32, "tops");
  const T::Buffer adjusted_ =
      has_.adjusts() ? T::alloc_global({rows_, padded_groups_* groups_.size}, T::f32, "adjusted") : T::Buffer(logits_);
};

}  // namespace

void trace(const SampleParameters& parameters) { Sampler(parameters).trace(); }

}  // namespace tilejit::kernels
