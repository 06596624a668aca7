// Writes a random valid program through the public language.
//
// It works backwards from the outputs: a store asks for a tile of some shape, and whatever makes that tile asks for
// its own operands, so nearly all that is computed gets compared. All data is whole numbers with known bounds, and no
// sum may leave the range in which its dtype is exact, so every device must give the same results. The exception is
// extremes.cpp, whose results count as unbounded.
//
// No expression here draws twice where C++ leaves the order open: a seed means the same under every compiler.
#pragma once

#include "base/dtype.hpp"
#include "base/math.hpp"
#include "fuzz/choices.hpp"
#include "fuzz/generator/window.hpp"

namespace tilejit::fuzz {

/// Thrown for a program that would be too slow, too large for a GPU or inexact.
struct Discarded {};

class Generator {
 public:
  /// For a target without clusters, the same answers give the same program with each reduction kept to its block.
  Generator(Choices& choices, bool has_clusters) : choose_(choices), has_clusters_(has_clusters) {}

  /// Call once, while tracing.
  std::vector<ArgumentSpec> write_program();

 private:
  using Action = std::function<void()>;

  /// Exact in every dtype.
  static constexpr double small = 4;
  /// A product of two is exact in f32.
  static constexpr double moderate = 2048;
  /// More bits than tf32 keeps.
  static constexpr double large = 8192;

  /// What a tile should be like.
  struct Wish {
    Shape shape;
    DType dtype;
    Space space;
    double limit = unbounded;
  };

  /// The index of a block or of a loop's iteration, from 0 to below `count`.
  struct Counter {
    Expr index;
    int count;
    bool is_block = false;
  };

  /// Where the blocks and iterations put their windows in a tensor, and the tensor's shape.
  struct Tiling {
    std::vector<Axis> axes;
    Shape shape;
  };

  struct Product {
    Wish a;
    Wish b;
    bool transpose_a;
    bool transpose_b;
    int depth;
    int batch;
  };

  /// A tile that updates add to. Until its bound is known, whatever reads it takes it as unbounded.
  struct Accumulator {
    Window tile;
    int runs_outside;
    double bound;
    double limit;
  };

  enum class Use : std::uint8_t { read, write, share };

  static void require(bool condition) {
    if (!condition) throw Discarded{};
  }

  /// Whether to do something that keeps the compiler from its fastest lowering.
  bool quirk(int one_in) { return choose_.one_in(one_in * tidiness_); }

  // control.cpp
  void choose_options();
  void kernel();
  void kernel_body(const Position& block, const Shape& grid);
  void scoped(const Action& body);
  void loop(const Action& body);
  void under_control(const Action& body);
  /// How often the code being written runs, at most.
  int runs() const;
  void spend(std::int64_t elements);

  // scalars.cpp
  DType any_dtype();
  Expr index_below(int count);
  Expr condition();
  Value uniform_value();
  Value scalar_argument(DType dtype, int low, int high);
  Value combination(const std::vector<Value>& leaves, int depth);
  Value unary(const Value& operand);
  Value binary(const Value& left, const Value& right);
  Value math(const Value& operand);
  static Value tamed(const Value& value, double limit);
  static Value converted(const Value& value, DType dtype, double limit);

  // tensors.cpp
  Tiling tiling(const Shape& shape, Use use);
  void choose_strides(ArgumentSpec& spec, Use use);
  Window tensor(const Shape& shape, DType dtype, Use use, int low, int high);
  Window declare_tensor(const ArgumentSpec& spec, const std::vector<Axis>& axes);
  Window input(const Shape& shape, DType dtype, double limit);
  Window output(const Shape& shape, DType dtype);
  Window whole_of(const Window& tensor) const;
  Window maybe_ending_early(const Window& window);

  // tiles.cpp
  Shape any_shape();
  Shape matrix_shape();
  Wish any_wish(const Shape& shape, double limit = unbounded);
  /// Appends the tile to `handles`, if they are given.
  Window declare(const Wish& wish, std::vector<T::Tile>* handles = nullptr);
  void annotate_layout(const T::Tile& fragment);
  Shape enlarged(const Shape& shape);
  Window part_of(const Window& window, const Shape& shape);
  Window any_part_of(const Window& window);
  Window kept(const Window& window);
  Window copied(const Window& source, const Wish& wish);
  void copy(const Window& source, const Window& target);
  /// Only the wish's shape and limit are binding.
  Window produce(const Wish& wish);
  /// All of it is.
  Window obtain(const Wish& wish);
  Window loaded(const Wish& wish);
  void load(const Window& target);

  // elementwise.cpp
  using Reader = std::function<Value(const Position&)>;
  Reader operand(const Shape& shape, int written_memory);
  /// Calls `use` for each position with a value computed from new operands.
  void for_each_value(const Window& target, const std::function<void(const Position&, const Value&)>& use);
  Window computed(const Wish& wish);
  Window computed_with_others(const Wish& wish);
  void modify(const Window& window);

  // sums.cpp
  DType sum_dtype();
  Product plan_product(const Shape& shape, bool floats);
  void grow(Accumulator& sum, double step) const;
  void multiply_into(Accumulator& sum, const Product& product, const Expr& clear);
  void update(Accumulator& sum, const std::optional<Product>& product);
  Window accumulated(const Wish& wish, bool with_products);
  Window finish(const Accumulator& sum, const Window& all);
  void flip_rows(const Window& tile, const Window& signs);
  void chain_products();
  /// Returns the bound of what was folded.
  double reduce_into(const Window& target, bool clear);
  Window reduced(const Wish& wish);
  Window scanned(const Wish& wish);

  // views.cpp
  void gather_rows(const Window& target, DType dtype);
  /// A dense tensor that nothing else reads.
  Window dense_input(const Shape& shape, DType dtype, double limit);
  void load_windows(const Window& target);
  void load_from_address(const Window& target);
  Window viewed(const Wish& wish);
  Window unpacked(const Wish& wish);

  // collectives.cpp
  void rank_or_fold();

  // dataflow.cpp
  void interleave_products();

  // extremes.cpp
  DType any_float();
  /// A tile that was loaded from a float tensor with these oddities. Nothing else reads either.
  Window odd_tile(const Wish& wish, Oddities oddities);
  void compute_with_extremes();
  void sum_non_finite();
  void sum_cancelling();

  // aliases.cpp
  Window same_view(const Window& tensor);
  Window maybe_displaced(const Window& window);
  void update_in_place();

  // additions.cpp
  void add_to_tensor();

  // roles.cpp
  void roles();
  void roles_with_events();
  void roles_with_channels();
  void role(const Action& body);

  // statements.cpp
  void statements();
  void store(const Window& source);
  void store_computed();
  void update_atomically();
  void exchange_atomically();
  /// A place for a copy of `source` from each block. `block` numbers this one.
  Window workspace_for(const Window& source, const Expr& block);
  /// In the order of the grid.
  Expr block_number() const;
  void fill_workspace();
  void hand_on();
  void carry_variable();

  Choices& choose_;
  bool has_clusters_;
  std::vector<ArgumentSpec> arguments_;
  std::vector<Window> written_;   ///< Whole globals that this kernel writes.
  std::vector<Window> finished_;  ///< And that earlier kernels wrote.
  std::vector<Window> inputs_;    ///< Whole tensors that nothing writes.
  int tiles_made_ = 0;
  std::int64_t work_ = 0;

  int threads_ = 0;
  T::KernelOptions options_;
  bool persistent_ = false;
  bool has_roles_ = false;
  int tidiness_ = 1;  ///< Fast lowerings meet each other only in kernels where quirks are rare.
  int fuel_ = 0;      ///< How many more operands may be more than a load.
  std::int64_t shared_bytes_ = 0;
  std::int64_t largest_tile_bytes_ = 0;

  // What is in scope.
  int nesting_ = 0;
  bool in_step_ = true;  ///< All the blocks of a cluster come here equally often.
  std::vector<Counter> counters_;
  std::vector<Window> tiles_;   ///< Defined everywhere.
  std::vector<Window> spares_;  ///< For loads to overwrite; may be undefined.
  std::vector<Value> values_;
};

}  // namespace tilejit::fuzz
