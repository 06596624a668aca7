#include <numeric>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/loops.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/select/tma.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// A TMA store takes no negative coordinate, and ends only where the tensor does. Even there it writes
/// whole groups of 16 bytes, so it must stay clear of a row that ends within one.
Expr suits_bulk_store(const Region& target) {
  Expr suits = boolean(true);
  for (const Axis& axis : target.axes) {
    suits = both(suits, less_equal(integer(0), axis.start));
    if (axis.valid) suits = both(suits, less_equal(integer(axis.size), axis.valid));
  }
  const Expr& row = target.buffer->shape.back();
  const Axis& columns = target.axes.back();
  const Expr ends_on_group = is_zero(row % (16 / size_of(target.buffer->dtype)));
  return simplify(both(suits, either(ends_on_group, less_equal(columns.start + columns.size, row))));
}

/// Whether the region, wherever it stands, has each element at the same position, and so in the same warp.
bool is_on_grid(const Region& region) {
  return std::ranges::all_of(region.axes, [](const Axis& axis) { return is_multiple(axis.start, axis.size); });
}

/// `fast` where it suits, and else the plain loop.
Stmt either_way(const Expr& suits, const StmtNode& fast, const Stmt& plain) {
  const Expr condition = simplify(suits);
  const Stmt chosen(fast, plain.where());
  return is_true(condition) ? chosen : Stmt(If{condition, {chosen}, {plain}}, plain.where());
}

class CopySelector {
 public:
  CopySelector(Schedule& schedule, Allowance allowance) : schedule_(schedule), allowance_(allowance) {
    note_global_uses(schedule.kernel.body, nullptr);
  }

  Block select(const Block& block, bool in_loop) {
    Block out;
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<Parallel>();
      if (loop) {
        out.push_back(loop->origin && !loop->origin->adds ? select_copy(stmt, *loop->origin, in_loop) : stmt);
      } else {
        out.push_back(map_blocks(stmt, [&](const Block& nested) { return select(nested, in_loop || stmt.as<For>()); }));
      }
    }
    return out;
  }

 private:
  /// A TMA store is outside the order that barriers give, so its target must be left alone but for earlier reads.
  void note_global_uses(const Block& block, const Effects* enclosing_loop) {
    for (const Stmt& stmt : block) {
      if (const auto* branch = stmt.as<If>()) {
        note_global_uses(branch->then_body, enclosing_loop);
        note_global_uses(branch->else_body, enclosing_loop);
        continue;
      }
      const Effects effects = effects_of(stmt);
      if (const auto* loop = stmt.as<For>()) {
        note_global_uses(loop->body, enclosing_loop ? enclosing_loop : &effects);
        continue;
      }
      for (const Buffer& buffer : effects.touched) {
        if (buffer->space != Space::global) continue;
        if (written_.contains(buffer)) revisited_.insert(buffer);
        if (!effects.writes.contains(buffer)) continue;
        written_.insert(buffer);
        if (enclosing_loop && enclosing_loop->reads.contains(buffer)) revisited_.insert(buffer);
      }
    }
  }

  Stmt select_copy(const Stmt& stmt, const Copy& copy, bool in_loop) {
    const Space from = copy.source.buffer->space;
    const Space to = copy.target.buffer->space;
    if (from == Space::global && to == Space::shared) return select_load(stmt, copy);
    if (!schedule_.target.has(Feature::tma)) return stmt;
    if (to == Space::shared && suits_stmatrix(copy)) return either_way(in_bounds(copy.target), MatrixStore{copy}, stmt);
    if (to == Space::global && from != Space::global) return select_store(stmt, copy, in_loop);
    return stmt;
  }

  Stmt decline(const Stmt& stmt, const Copy& copy, std::string_view instruction, const Obstacle& obstacle) {
    schedule_.remarks.push_back(
        {Remark::Kind::copy, stmt.where(),
         fmt::format("the copy from {} doesn't use {}: {}", describe(copy), instruction, obstacle.reason),
         obstacle.remedy});
    return stmt;
  }

  /// The most bytes that every run of the copy is aligned to, on both sides.
  int aligned_bytes(const Copy& copy) const {
    if (shape_of(copy.source).empty() || !copy.source.axes.back().kept || !copy.target.axes.back().kept) return 0;
    const int element_bytes = size_of(copy.source.buffer->dtype);
    const int alignment = schedule_.views.at(copy.source.buffer).alignment;
    const int panel = schedule_.shared_layouts.at(copy.target.buffer).panel_bytes;
    for (int bytes = alignment; bytes >= element_bytes; bytes /= 2) {
      const int run = bytes / element_bytes;
      const auto starts_on_runs = [&](const Region& region) { return is_multiple(region.axes.back().start, run); };
      const bool ends_on_run =
          is_multiple(copy.target.buffer->shape.back(), run) || is_true(simplify(in_bounds(copy.target)));
      if (panel % bytes == 0 && ends_on_run && copy.source.axes.back().size % run == 0 && starts_on_runs(copy.source) &&
          starts_on_runs(copy.target)) {
        return bytes;
      }
    }
    return 0;
  }

  Obstacle misalignment(const Copy& copy) const {
    const std::string reason = "its rows aren't contiguous and 4-byte aligned";
    if (schedule_.shared_layouts.at(copy.target.buffer).panel_bytes % 4 != 0)
      return {reason, fmt::format("lay {} out in contiguous runs of a multiple of 16 bytes", copy.target.buffer->name)};
    const Obstacle to_tma =
        schedule_.target.has(Feature::tma) ? tma_obstacle(copy, copy.source, schedule_) : Obstacle{};
    if (to_tma && copy.allow_tma) return {reason + " for cp.async, and for TMA " + to_tma.reason, to_tma.remedy};
    return {reason, "make the rows of both sides contiguous, and start and end the copy's on multiples of 16 bytes"};
  }

  static Obstacle conversion() { return {"it converts", "give the shared tile the tensor's dtype"}; }

  Stmt select_load(const Stmt& stmt, const Copy& copy) {
    const DType dtype = copy.target.buffer->dtype;
    const int bytes = aligned_bytes(copy);
    Obstacle obstacle;
    if (bytes < 4) obstacle = misalignment(copy);
    if (copy.source.buffer->dtype != dtype) obstacle = conversion();
    if (!same(copy.pad, constant(dtype, 0)))
      obstacle = {"it pads with something other than 0", "pad with 0, and mask the values where they are used"};
    if (has_valid(copy.target)) obstacle = {"its target ends early", "put the valid count on the source"};
    if (obstacle)
      return decline(stmt, copy, schedule_.target.has(Feature::tma) ? "TMA or cp.async" : "cp.async", obstacle);
    return {AsyncCopy{copy, bytes / size_of(dtype)}, stmt.where()};
  }

  /// The warps that hold the region, if it is all of an accumulator-shaped fragment without replicas.
  std::optional<layout::WarpGrid> accumulator_warps(const Region& region) const {
    if (region.buffer->space != Space::fragment || !is_whole(region) || shape_of(region).size() != 2)
      return std::nullopt;
    const auto warps = layout::warp_grid_of(schedule_.fragment_layouts.at(region.buffer));
    return warps && warps->replicas == 1 ? warps : std::nullopt;
  }

  bool suits_stmatrix(const Copy& copy) const {
    const Axis& columns = copy.target.axes.back();
    return accumulator_warps(copy.source) && size_of(copy.target.buffer->dtype) == 2 && !has_valid(copy.target) &&
           columns.kept && is_multiple(columns.start, 8) &&
           schedule_.shared_layouts.at(copy.target.buffer).panel_bytes % 16 == 0;
  }

  Stmt select_store(const Stmt& stmt, const Copy& copy, bool in_loop) {
    const Buffer& source = copy.source.buffer;
    const auto warps = accumulator_warps(copy.source);
    // Plain stores from any other layout are coalesced already.
    if (source->space == Space::shared ? !schedule_.shared_layouts.at(source).swizzled : !warps) return stmt;

    const int element_bytes = size_of(copy.target.buffer->dtype);
    const int sharers = warps && !warps->transposed ? warps->columns : 1;
    const int panel_row_bytes = warps ? copy.target.axes.back().size / sharers * element_bytes : 0;
    const std::string& name = copy.target.buffer->name;
    Obstacle obstacle = tma_obstacle(copy, copy.target, schedule_);
    if (revisited_.contains(copy.target.buffer))
      obstacle = {"the kernel comes back to " + name,
                  fmt::format("make this the kernel's only write of {}, and its last use", name)};
    if (schedule_.crew.exchanged.contains(copy.target.buffer))
      obstacle = {"another role uses " + name, fmt::format("leave {} to one role", name)};
    if (has_valid(copy.source)) obstacle = {"its source ends early", "put the valid count on the target"};
    if (!warps && source->dtype != copy.target.buffer->dtype) obstacle = conversion();
    if (!warps && !obstacle) obstacle = tma_obstacle(copy.source, schedule_);
    if (warps && (panel_row_bytes % 32 != 0 || element_bytes > 4)) {
      obstacle = {"a warp's columns make no swizzled panel",
                  "give each warp a multiple of 32 bytes of a row, in elements of at most 4 bytes"};
    }
    if (warps && allowance_.store_panels == 0)
      obstacle = {"shared memory is short", "use fewer stages or smaller tiles"};
    if (stores_ == schedule_.crew.tensor_maps()) obstacle = too_many_maps();
    if (obstacle) return decline(stmt, copy, "TMA", obstacle);

    ++stores_;
    BulkStore store{.copy = copy, .repeats = in_loop};
    const Expr suits = suits_bulk_store(copy.target);
    if (warps) {
      store.lingers = in_loop ? is_true(suits) && is_on_grid(copy.target) : schedule_.kernel.persistent;
      store.in_strips = warps->transposed;
      store.scratch = store.in_strips ? make_strips(copy, panel_row_bytes, *warps, stmt.where())
                                      : make_panels(copy, panel_row_bytes, *warps, stmt.where());
    }
    return either_way(both(suits, in_bounds(copy.source)), store, stmt);
  }

  /// A few panels of 16 rows for each warp.
  Buffer make_panels(const Copy& copy, int row_bytes, const layout::WarpGrid& warps, const Location& where) {
    const int panel_bytes = std::gcd(row_bytes, 128);
    const int needed = shape_of(copy.source)[0] / (16 * warps.rows) * (row_bytes / panel_bytes);
    return make_scratch(copy, {warps.rows * warps.columns, std::min(needed, allowance_.store_panels), 16}, panel_bytes,
                        where);
  }

  /// A few strips of whole rows for each column of warps, in about the room that panels would take.
  Buffer make_strips(const Copy& copy, int row_bytes, const layout::WarpGrid& warps, const Location& where) {
    const int share = shape_of(copy.source)[0] / warps.columns;
    const int rows = std::clamp(warps.rows * 16 * 128 / row_bytes / 8 * 8, 8, share);
    const int strips = std::min(round_up(share, rows) / rows, allowance_.store_panels);
    return make_scratch(copy, {warps.columns, strips, rows}, row_bytes, where);
  }

  Buffer make_scratch(const Copy& copy, std::vector<int> shape, int row_bytes, const Location& where) {
    const DType dtype = copy.target.buffer->dtype;
    shape.push_back(row_bytes / size_of(dtype));
    Buffer scratch = make_buffer(copy.target.buffer->name + "_panels", dtype, Space::shared, shape, where);
    schedule_.shared_layouts[scratch] = layout::paneled(shape, size_of(dtype), std::gcd(row_bytes, 128));
    return scratch;
  }

  Schedule& schedule_;
  Allowance allowance_;
  BufferSet written_;
  BufferSet revisited_;
  int stores_ = 0;
};

}  // namespace

Schedule select_copies(Schedule schedule, Allowance allowance) {
  schedule.kernel.body = CopySelector(schedule, allowance).select(schedule.kernel.body, false);
  return schedule;
}

}  // namespace tilejit::passes
