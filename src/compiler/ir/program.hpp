// The tile IR: a traced function, its kernels and their statements.
#pragma once
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/overloaded.hpp"
#include "compiler/ir/scheduled.hpp"
#include "compiler/ir/statements.hpp"
#include "compiler/layout/shared_layout.hpp"

namespace tilejit::ir {

using StmtNode = TileOperationOr<Let, Store, Atomic, Print, For, If, Parallel, Copy, Role,    //
                                 ChannelAcquire, ChannelCommit, ChannelWait, ChannelRelease,  //
                                 TensorGemm, GemmWait, FragmentReduce, AsyncCopy, AsyncCopyCommit, AsyncCopyWait, Claim,
                                 MatrixStore, BulkStore, BulkLoad, ChannelSkip, ClusterReduce, SplitSum, Barrier>;

/// The statements of ir/scheduled.hpp, which only passes create.
template <class Node>
concept ScheduledNode = OneOf<Node, TensorGemm, GemmWait, FragmentReduce, AsyncCopy, AsyncCopyCommit, AsyncCopyWait,
                              Claim, MatrixStore, BulkStore, BulkLoad, ChannelSkip, ClusterReduce, SplitSum, Barrier>;

/// The statements of ir/channel.hpp.
template <class Node>
concept ChannelOperation = OneOf<Node, ChannelAcquire, ChannelCommit, ChannelWait, ChannelRelease>;

/// An immutable statement; copies share the node.
class Stmt {
 public:
  Stmt(StmtNode node, Location where);

  const StmtNode& node() const { return *node_; }
  const Location& where() const { return where_; }

  template <class T>
  const T* as() const {
    return std::get_if<T>(node_.get());
  }

 private:
  std::shared_ptr<const StmtNode> node_;
  Location where_;
};

/// Calls `visit` for the statement's own operands of the kinds that it takes; see ir/operands.hpp.
template <class Visit>
void for_each_operand(const Stmt& stmt, const Visit& visit) {
  std::visit([&](const auto& node) { visit_operands(node, visit); }, stmt.node());
}

/// Calls `visit` if the statement is a `TileOperation`, and says whether it is. `visit` must take each kind.
template <class Visit>
bool visit_tile_operation(const Stmt& stmt, const Visit& visit) {
  return std::visit(
      [&]<class Node>(const Node& node) {
        if constexpr (TileOperation<Node>) visit(node);
        return TileOperation<Node>;
      },
      stmt.node());
}

inline bool is_tile_operation(const Stmt& stmt) {
  return visit_tile_operation(stmt, [](const auto& /*operation*/) {});
}

/// Whether it is an `expect`, which does nothing on a GPU.
inline bool is_expectation(const Stmt& stmt) { return stmt.as<Print>() && stmt.as<Print>()->expected; }

/// The statement as a product that runs asynchronously, or null.
const TensorGemm* as_wgmma(const Stmt& stmt);

/// The channel that the statement acquires, commits, waits for or releases, or null.
Channel channel_of(const Stmt& stmt);

/// Whether it is an acquire or a commit.
bool writes_channel(const Stmt& stmt);

enum class BlockOrder : std::uint8_t {
  automatic,  ///< Grouped if blocks share operands along both indices, else linear.
  linear,     ///< The first index changes fastest.
  grouped,    ///< Blocks that run together form a patch of the first two indices, and so share operands in L2.
};

/// The user's choice of a tile's layout, or only of a shared tile's swizzle in bytes (0, 32, 64 or 128).
struct Annotation {
  Buffer tile;
  std::variant<layout::FragmentLayout, layout::SharedLayout, int> layout;
  Location where;
};

/// Tiles and local variables are declared by use. A tile starts undefined; a local starts with a `Store`.
struct Kernel {
  std::vector<Var> block_indices;
  std::vector<Expr> grid;  ///< i32, from launch-time values alone. No block runs if any is below 1.
  int threads = 128;       ///< With roles, the sum of theirs.
  BlockOrder order = BlockOrder::automatic;
  bool persistent = false;
  int cluster = 1;  ///< Divides the first extent, or the launch is refused.
  int teams = 1;
  bool early_start = false;
  bool cooperative = false;  ///< Blocks may wait for any other, so all must be resident.
  std::vector<Annotation> annotations;
  Block body;
  Location where;
};

/// A launch argument: a tensor or a scalar.
struct Parameter {
  Buffer tensor;
  Var scalar;
  int alignment = 0;        ///< Bytes that the user declared for the base and outer strides, or 0.
  bool contiguous = false;  ///< The user declared the last stride to be 1.
  bool exclusive = false;   ///< The user ruled out working in place.
  Expr outside;             ///< What the tracer makes a read outside the tensor give, unless that is 0.
  bool in_place = false;    ///< The user vouched for it. This changes no code, so it isn't printed.
  bool constant = false;    ///< The user promised that no unfinished kernel writes it.
  Buffer packed;            ///< What the user declared, if `tensor` is the bytes that hold it.

  const Buffer& declared() const { return packed ? packed : tensor; }
};

/// Launch-time values are the dynamic extents, the integer scalars and the number of SMs.
struct Program {
  std::string name;
  std::vector<Parameter> parameters;
  std::vector<Var> dynamics;       ///< i32, never negative. Each stands alone as some tensor parameter's extent.
  std::vector<Buffer> workspaces;  ///< Dense globals that live for one call and start undefined.
  std::vector<Kernel> kernels;
  std::vector<Buffer> addressed;  ///< The globals with fixed strides, through which kernels follow pointers.
  Var sm_count;                   ///< Null unless the function asks for it.
};

/// The parameters' tensors, null for a scalar, then the workspaces.
std::vector<Buffer> arguments_of(const Program& program);

}  // namespace tilejit::ir
