// Scalar expressions, shared by the tile IR and the thread IR. Nodes are immutable; variables and buffers are
// identified by their address, and their names are only for people.
#pragma once
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "base/error.hpp"

namespace tilejit::ir {

struct ExprNode;
using Expr = std::shared_ptr<const ExprNode>;

/// Both ends are included.
struct Interval {
  std::int64_t min = std::numeric_limits<std::int32_t>::min();
  std::int64_t max = std::numeric_limits<std::int32_t>::max();
};

/// A value that is bound once.
struct VarNode {
  std::string name;
  DType dtype;
  Interval range;    ///< What an i32 variable is known to stay within.
  int multiple = 1;  ///< What an i32 variable is known to be a multiple of.
};
using Var = std::shared_ptr<const VarNode>;

enum class Space : std::uint8_t {
  global,    ///< A tensor argument or a workspace.
  shared,    ///< A tile in shared memory.
  fragment,  ///< A tile spread over the block's registers.
  local,     ///< Private to a thread: a rank-0 `alloc_var` in the tile IR, a rank-1 register array in the thread IR.
};

/// Above 0, so that a null pointer leads outside.
inline constexpr std::int64_t first_address = 256;

struct BufferNode {
  std::string name;
  DType dtype;
  Space space;
  std::vector<Expr> shape;  ///< i32. Constants, except that a global's may depend on launch-time values.
  Location where;
  bool is_users_tile = false;  ///< Advice may name it, unlike one that a pass has added.
  /// Set for a global that is no argument, and that stands for all memory from `first_address` on.
  std::vector<std::int64_t> fixed_strides;
  int fixed_alignment = 0;  ///< Of its rows, in bytes.
};
using Buffer = std::shared_ptr<const BufferNode>;

/// A user's pure CUDA device function. Its operands and result have 32- or 64-bit types.
struct DeviceFunction {
  std::string name;
  std::string source;
  std::function<double(std::span<const double>)> on_host;  ///< What the CPU devices run; may be empty.
};

/// Unless noted, operands and result have one dtype, which is its own `arithmetic_type`. No conversion is implicit.
enum class Op : std::uint8_t {
  // clang-format off
  constant, variable,
  load,          ///< `buffer` at the i32 operands. Outside a global it gives 0.
  call,          ///< `function` of the operands.
  cast,          ///< Any dtype to any other, as `convert` does.
  reinterpret,   ///< Between dtypes of one size.
  select,        ///< A boolean, then two values of any one dtype. Only the chosen one is evaluated.
  warp_uniform,  ///< Its i32 operand, promised to be the same throughout the warp. Thread IR only.
  fma,           ///< a * b + c on floats, rounded once. No other operations are fused.
  add, subtract, multiply, negate, abs,
  divide, remainder,     ///< Integers truncate. `remainder` is for integers only.
  floor_div, floor_mod,  ///< Integers only.
  min, max,              ///< Ignore a NaN operand; -0 is less than +0.
  min_nan, max_nan,      ///< Give NaN if either operand is one. Floats only.
  bit_and, bit_or, bit_xor, bit_not,
  shift_left, shift_right,  ///< The count, taken as unsigned, is clamped to the width.
  equal, not_equal, less, less_equal,    ///< Give a boolean.
  logical_and, logical_or, logical_not,  ///< On booleans; they short-circuit.
  exp, exp2, fast_exp,  ///< In f32, the last two give 0 for a subnormal result.
  log, log2, sqrt, rsqrt, tanh, fast_tanh, log1p, expm1, pow, erf, sin, cos, floor,
  round,  ///< To nearest, ties to even.
  popcount, leading_zeros,  ///< Unsigned integers only.
  dot4,  ///< Of the signed bytes of two i32.
  exchange,                 ///< The second operand. Only an atomic has it.
  // clang-format on
};

constexpr bool is_comparison(Op op) { return op >= Op::equal && op <= Op::less_equal; }
constexpr bool is_exponential(Op op) { return op >= Op::exp && op <= Op::fast_exp; }
/// Whether the first operand decides which of the others are evaluated.
constexpr bool is_lazy(Op op) { return op == Op::select || op == Op::logical_and || op == Op::logical_or; }

struct ExprNode {
  Op op;
  DType dtype;
  std::vector<Expr> operands;
  Bits bits = 0;
  Var var;
  Buffer buffer;
  std::shared_ptr<const DeviceFunction> function;
};

Var make_var(std::string name, DType dtype = DType::i32, Interval range = {}, int multiple = 1);
/// An i32 variable in [0, extent).
Var make_index(std::string name, std::int64_t extent);
Buffer make_buffer(std::string name, DType dtype, Space space, const std::vector<int>& shape, Location where = {},
                   bool is_users_tile = false);

/// The extents of a buffer that is not global.
std::vector<int> tile_shape(const Buffer& buffer);

Expr constant(DType dtype, Bits bits);
Expr integer(std::int64_t value, DType dtype = DType::i32);
Expr boolean(bool value);
/// By value, so that it wins over `std::ref`, which argument-dependent look-up finds too.
Expr ref(Var var);
Expr load(const Buffer& buffer, std::vector<Expr> indices);
Expr call(std::shared_ptr<const DeviceFunction> function, DType result, std::vector<Expr> operands);
Expr cast(DType dtype, const Expr& value);
Expr reinterpret(DType dtype, const Expr& value);

/// Any other operation. Checks the operands' types, and folds integer and boolean constants.
Expr apply(Op op, std::vector<Expr> operands);

/// `original` with other operands.
Expr with_operands(const Expr& original, std::vector<Expr> operands);

/// The value of an integer or boolean constant.
std::optional<std::int64_t> as_integer(const Expr& expr);

/// Structural equality.
bool same(const Expr& a, const Expr& b);

/// Visits operands before the node that uses them.
void for_each_node(const Expr& expr, const std::function<void(const Expr&)>& visit);
bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& test);

/// Rebuilds bottom-up: `replace` gets each node, its operands already rebuilt, and returns it or a substitute.
Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& replace);

Expr substitute(const Expr& expr, const Var& var, const Expr& value);
bool uses(const Expr& expr, const Var& var);
bool has_load(const Expr& expr);

}  // namespace tilejit::ir
