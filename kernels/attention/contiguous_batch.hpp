// The arguments of attention on contiguous keys, which its forward and backward kernels share.
#pragma once
#include "attention/band.hpp"
#include "attention/host/parameters.hpp"

namespace tilejit::kernels {

/// One sequence's rows of the queries or of the keys.
struct Rows {
  T::Expr batch;
  T::Expr count;
  std::optional<T::Expr> packed_start = std::nullopt;

  /// Shaped like `like`. It reaches past the sequence's end, into whatever follows it, unless `end` is given.
  T::Region tile(const T::Buffer& tensor, const T::Expr& head, const T::Expr& first, const T::Tile& like,
                 const std::optional<T::Expr>& end = std::nullopt) const {
    const T::SliceOptions options{end ? std::optional(*end - first) : std::nullopt};
    const auto rows = T::slice(packed_start ? *packed_start + first : first, like.shape()[0], options);
    const auto columns = T::slice(0, like.shape()[1]);
    return packed_start ? tensor(rows, head, columns) : tensor(batch, head, rows, columns);
  }
  /// Ends with the sequence's rows of the tensor.
  T::Region exact_tile(const T::Buffer& tensor, const T::Expr& head, const T::Expr& first, const T::Tile& like) const {
    return tile(tensor, head, first, like, packed_start ? std::optional(count) : std::nullopt);
  }

  T::Element element(const T::Buffer& tensor, const T::Expr& head, const T::Expr& row) const {
    return packed_start ? tensor(*packed_start + row, head) : tensor(batch, head, row);
  }
};

/// Their extents, and the shapes of the tensors that have them.
struct ContiguousShape {
  T::Extents of_heads(int heads, const T::Expr& rows, int size) const {
    return packed ? T::Extents{rows, heads, size} : T::Extents{batch, heads, rows, size};
  }
  T::Extents of_queries(int heads) const {
    return packed ? T::Extents{queries, heads} : T::Extents{batch, heads, queries};
  }

  bool packed;
  T::Expr queries = T::dynamic("queries"), keys = T::dynamic("keys");
  T::Expr batch = packed ? T::dynamic("batch + 1") - 1 : T::dynamic("batch");
};

/// A mask that is read a block at a time: the caller's block mask, or a summary of its mask of elements.
class CoarseMask {
 public:
  /// Traces the kernel that summarizes `elements`, if those are given.
  CoarseMask(const ContiguousParameters& parameters, const ContiguousShape& shape,
             const std::optional<T::Tensor>& blocks, const std::optional<T::Tensor>& elements);

  explicit operator bool() const { return blocks_.has_value(); }

  /// Runs `body` unless all of the block with this query and key is hidden. It takes whether some of it is.
  void unless_hidden(const T::Expr& batch, const T::Expr& head, const T::Expr& query, const T::Expr& key,
                     const std::function<void(const T::Expr&)>& body) const;
  /// Where some of its block is hidden.
  T::Expr shows(const T::Expr& batch, const T::Expr& head, const T::Expr& query, const T::Expr& key) const {
    return elements_ ? T::Expr((*elements_)(batch, head_of(head), query, key)) : T::Expr(true);
  }

 private:
  static constexpr int none = 0, some = 1, all = 2;
  T::Expr head_of(const T::Expr& head) const { return shared_by_heads_ ? T::Expr(0) : head; }

  int side_;
  bool shared_by_heads_;
  std::optional<T::Tensor> elements_;
  std::optional<T::Buffer> blocks_;
};

/// Making one declares them: q, k, v, out, [log_sum_exp], [query_starts, key_starts], [lengths], [mask], and the
/// `SideInputs`.
struct ContiguousBatch {
  ContiguousBatch(const ContiguousParameters& parameters, bool has_log_sum_exp, const MakeAttentionRules& make_rules);

  /// Of a batch that isn't packed.
  Rows queries_of(const T::Expr& batch) const { return {batch, shape.queries}; }
  Rows keys_of(const T::Expr& batch) const {
    return {batch, lengths ? T::clamp((*lengths)(batch), 0, shape.keys) : shape.keys};
  }
  /// For a tile of keys: where it must end, if the tensor goes on after keys that nobody sees.
  std::optional<T::Expr> end_of(const Band& band) const {
    return shape.packed || lengths || inputs.key_ranges ? std::optional(band.range_end()) : std::nullopt;
  }
  /// Whether something but the band hides keys.
  bool is_masked() const { return inputs.rules.mask || coarse; }

  const ContiguousShape shape;
  const T::Tensor q, k, v, out;
  const std::optional<T::Tensor> log_sum_exp, query_starts, key_starts, lengths, mask;
  const SideInputs inputs;
  const CoarseMask coarse;
};

}  // namespace tilejit::kernels
