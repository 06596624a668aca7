// Gives the regions of a tile operation the shapes that the IR asks for.
#pragma once
#include <functional>
#include <string_view>

#include "compiler/lang/tracer.hpp"

namespace tilejit::lang {

/// A tile operation that is being traced.
struct Operation {
  /// Checks that the whole block is there to run it.
  Operation(std::string_view operation, Location location);

  /// A region whose shape is its own.
  ir::Region region(const Box& box) const;
  /// The same, where it must lie in a tile and have no `valid` count.
  ir::Region tile_region(const Box& box) const;

  /// Two regions of one shape, with at least one dimension. An origin takes the other's shape on its trailing
  /// dimensions, and extents of 1 are dropped if the two differ in them.
  std::pair<ir::Region, ir::Region> pair(const Box& first, const Box& second) const;

  /// Traces `body` for each position of a shape in a `Parallel` loop that bears the operation's name.
  void in_parallel(const std::vector<int>& shape, const std::function<void(const std::vector<ir::Expr>&)>& body) const;

  /// Traces `body` under a branch, unless the condition is constantly true.
  void only_if(const ir::Expr& condition, const std::function<void()>& body) const;

  /// `dim` of the source's shape, counted from its start.
  int dimension(const ir::Region& source, int dim) const;

  /// A tile's region that has the source's shape without `dim`, or with 1 there.
  ir::Region reduction_target(const ir::Region& source, int dim, const Box& box) const;

  /// Refuses a target for indices whose dtype can't hold all those below `extent`.
  void check_holds_positions(const ir::Region& indices, int extent) const;

  /// A tile of the operation's own.
  ir::Region temporary(std::string label, DType dtype, const std::vector<int>& shape,
                       ir::Space space = ir::Space::fragment) const;

  ir::Expr read(const ir::Region& region, const Position& position) const;
  /// Converts the value.
  void write(const ir::Region& region, const Position& position, const ir::Expr& value) const;

  /// Between any regions of one shape, views too. `pad` may be null.
  void copy(ir::Region source, ir::Region target, ir::Expr pad = nullptr, bool allow_tma = true,
            ir::Expr read_once = nullptr) const;
  /// As a loop. The source mustn't reach the target.
  void copy_elements(const ir::Region& source, const ir::Region& target, const ir::Expr& pad) const;

  /// The region as a box of a real tile, or else a copy of it in `space`.
  ir::Region readable(const ir::Region& source, ir::Space space) const;
  /// Has `work` write the region, or else a fragment that is copied there afterwards.
  void writing(const ir::Region& target, bool reads_it, const std::function<void(const ir::Region&)>& work) const;

  std::string_view name;
  Location where;
  Tracer& tracer;
};

Position with_index(Position position, int dim, const ir::Expr& index);

/// Drops extents of 1, outermost first, until the region has `rank` dimensions or there are none left to drop.
ir::Region squeezed(ir::Region region, std::size_t rank);

/// A region of no dimensions gets one, of extent 1.
ir::Region with_a_dimension(ir::Region region);

/// Whether a position in the region's shape comes before each axis's `valid` count.
ir::Expr is_valid(const ir::Region& region, const std::vector<ir::Expr>& position);

/// "shared0 is 128x64", or "the region of A is 128x64".
std::string describe_shape(const ir::Region& region);

}  // namespace tilejit::lang
