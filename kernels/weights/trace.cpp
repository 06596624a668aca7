#include "weights/trace.hpp"

#include <limits>

#include "weights/arrangement.hpp"
#include "weights/checkpoint.hpp"

namespace tilejit::kernels {
namespace {

class Packer {
 public:
  explicit Packer(const PackWeightsParameters& parameters)
      : form_(parameters.form()),
        true_k_(parameters.k),
        experts_(parameters.has_experts ? T::dynamic("experts") : T::Expr(1)),
        checkpoint_(parameters, parameters.has_experts ? Batched::Batch(experts_) : std::nullopt) {}

  void trace() {
    if (form_.order) sort_inputs();
    if (is_mxfp4()) find_top_exponents();
    fill_codes();
    if (form_.scales) fill_groups(*form_.scales, form_.scale_rows, &Packer::scale);
    if (form_.zeros) fill_groups(*form_.zeros, 1, &Packer::zero);
    if (form_.row_scales) fill(*form_.row_scales, [&](auto expert, auto n) { return bits_in(row_scale(expert, n)); });
    if (form_.order) fill(*form_.order, [&](auto expert, auto k) { return bits_in((*order_)(expert, k)); });
    if (const std::int64_t rest = words_ * 4 - end_; rest > 0)
      fill({.offset = end_, .bytes = rest}, [](auto /*expert*/, auto /*word*/) { return T::Expr(0); });
  }

 private:
  static constexpr int threads = 256;
  static constexpr int exponent_bias = 127;
  using Word = std::function<T::Expr(const T::Expr& expert, const T::Expr& word)>;
  using GroupValue = T::Expr (Packer::*)(const T::Expr& expert, const T::Expr& n, const T::Expr& group) const;

  static T::Expr bits_in(const T::Expr& value) {
    const int bits = bits_of(value.dtype());
    return T::cast(T::u32, T::reinterpret(bits == 8 ? T::u8 : bits == 16 ? T::u16 : T::u32, value));
  }

  bool is_mxfp4() const { return form_.scales && form_.scales->dtype == T::u8; }

  void fill(const PackedSection& section, const Word& word) {
    const auto first = static_cast<int>(section.offset / 4), count = static_cast<int>(section.bytes / 4);
    for (auto [block, expert] :
         T::Kernel(T::ceildiv(count, threads), experts_, {.threads = threads, .order = T::BlockOrder::linear})) {
      for (auto i : T::Parallel(threads)) {
        const auto index = block * threads + i;
        T::If(index < count, [&, expert = expert] { packed_(expert, first + index) = word(expert, index); });
      }
    }
    end_ = section.offset + section.bytes;
  }

  void fill_codes() {
    const Arrangement arrangement(form_);
    fill(form_.codes, [&](const T::Expr& expert, const T::Expr& index) {
      const int blocks = form_.n / form_.block_rows;
      const auto word = index % form_.block_words, block = index / form_.block_words;
      auto bits = T::alloc_var(T::u32, 0, "bits");
      for (int pair = 0; pair < arrangement.pairs_in_word(); ++pair) {
        for (int half = 0; half < 2; ++half) {
          const auto n = block % blocks * form_.block_rows + Arrangement::row_of(word, pair);
          const auto k = block / blocks * form_.block_depth() + arrangement.column_of(word, pair, half);
          const auto code = checkpoint_.code(expert, n, order_ ? T::Expr((*order_)(expert, k)) : k);
          bits = bits | arrangement.placed(as_packed(code), pair, half);
        }
      }
      return T::Expr(bits);
    });
  }

  void fill_groups(const PackedSection& section, int rows_sharing, GroupValue value) {
    fill(section, [&](const T::Expr& expert, const T::Expr& index) {
      const int bits = bits_of(section.dtype), in_word = 32 / bits, groups = form_.groups_in_span();
      const auto row_words = static_cast<int>(section.shape[1] / in_word);
      auto word = T::alloc_var(T::u32, 0, "word");
      for (int place = 0; place < in_word; ++place) {
        const auto column = index % row_words * in_word + place;
        word = word | bits_in((this->*value)(expert, column / groups * rows_sharing,
                                             index / row_words * groups + column % groups))
                          << place * bits;
      }
      return T::Expr(word);
    });
  }

  /// Integers of 8 bits are packed as signed.
  T::Expr as_packed(const T::Expr& code) const {
    return form_.kind == CodeKind::integer && form_.bits == 8 ? code ^ 0x80 : code;
  }

  T::Expr zero(const T::Expr& expert, const T::Expr& n, const T::Expr& group) const {
    return as_packed(checkpoint_.zero(expert, n, group));
  }

  T::Expr scale(const T::Expr& expert, const T::Expr& n, const T::Expr& group) const {
    const T::Expr stored = checkpoint_.scale(expert, n, group);
    if (is_mxfp4())
      return T::cast(T::u8, T::clamp(stored - (*top_exponents_)(expert, n) + exponent_bias, 0, exponent_bias));
    if (!strays_) return T::cast(form_.scales->dtype, stored);
    return T::cast(form_.scales->dtype,
                   T::select((*strays_)(expert, group) == 0, stored, std::numeric_limits<float>::quiet_NaN()));
  }

  T::Expr row_scale(const T::Expr& expert, const T::Expr& n) const {
    if (is_mxfp4()) return T::cast(T::f32, T::reinterpret(T::e8m0, T::cast(T::u8, (*top_exponents_)(expert, n))));
    if (form_.kind == CodeKind::e2m1) return checkpoint_.tensor_scale(expert, n) * (1 << form_.nvfp4_headroom);
    return T::cast(T::f32, checkpoint_.scale(expert, n, 0));
  }

  /// No 16-bit float has the range of MXFP4's scales, so they are stored relative to a row's largest that counts.
  void find_top_exponents() {
    constexpr int not_a_number = 255, magnitude = 7;
    top_exponents_.emplace(T::alloc_global({experts_, form_.n}, T::i32, "top_exponents"));
    for (auto [n, expert] : T::Kernel(form_.n, experts_, {.threads = 32, .order = T::BlockOrder::linear})) {
      const auto tops = T::alloc_fragment({32}, T::i32, "tops");
      for (auto lane : T::Parallel(32)) {
        auto top = T::alloc_var(T::i32, 0, "top");
        for (auto round : T::Serial(T::ceildiv(true_k_, 32))) {
          const auto k = round * 32 + lane;
          const auto exponent = T::cast(T::i32, checkpoint_.scale(expert, n, k / form_.group));
          top = T::max(top, T::select((checkpoint_.code(expert, n, k) & magnitude) != 0 || exponent == not_a_number,
                                      exponent, 0));
        }
        tops(lane) = top;
      }
      const auto top = T::alloc_fragment({1}, T::i32, "row_top");
      T::reduce_max(tops, top);
      T::copy(top, (*top_exponents_)(expert, n));
    }
  }

  /// A stable sort by group. One of another size than the format's makes its scales NaN.
  void sort_inputs() {
    const int size = form_.group;
    order_.emplace(T::alloc_global({experts_, form_.k}, T::i32, "order"));
    strays_.emplace(T::alloc_global({experts_, checkpoint_.groups()}, T::i32, "strays"));
    for (auto [group, expert] :
         T::Kernel(T::ceildiv(form_.k, size), experts_, {.threads = threads, .order = T::BlockOrder::linear})) {
      const auto ranks = T::alloc_shared({threads}, T::i32, "ranks");
      auto found = T::alloc_var(T::i32, 0, "found");
      T::fill((*order_)(expert, T::slice(group * size, size)), -1);
      for (auto chunk : T::Serial(T::ceildiv(true_k_, threads))) {
        const auto is_member = [&, group = group, expert = expert](const T::Expr& i) {
          return checkpoint_.group_of(expert, chunk * threads + i) == group;
        };
        for (auto i : T::Parallel(threads)) ranks(i) = is_member(i);
        T::cumsum(ranks, ranks);
        for (auto i : T::Parallel(threads)) {
          const auto rank = found + ranks(i) - 1;
          T::If(is_member(i) && rank < size,
                [&, group = group, expert = expert] { (*order_)(expert, group* size + rank) = chunk * threads + i; });
        }
        found += ranks(threads - 1);
      }
      const auto wanted = T::clamp(true_k_ - group * size, 0, size);
      T::expect(found == wanted, "g_idx must give each group group_size inputs; this group has", group, found);
      (*strays_)(expert, group) = found - wanted;
    }
  }

  const PackedForm form_;
  const int true_k_;
  const T::Expr experts_;
  const Checkpoint checkpoint_;
  const std::int64_t words_ = form_.row_bytes * form_.true_n / 4;
  const T::Tensor packed_{"packed", {experts_, words_}, T::u32, {.exclusive = true}};
  std::optional<T::Buffer> order_, strays_, top_exponents_;
  std::int64_t end_ = 0;  ///< Of the sections so far.
};

}  // namespace

void trace(const PackWeightsParameters& parameters) { Packer(parameters).trace(); }

}  // namespace tilejit::kernels
