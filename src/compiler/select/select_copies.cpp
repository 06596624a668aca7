#include <fmt/format.h>

#include <numeric>

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/sweeps.hpp"
#include "compiler/analysis/tma.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/select/revisits.hpp"
#include "target/instructions.hpp"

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

std::optional<CopyRoute> route_of(const Copy& copy) {
  const Space from = copy.source.buffer->space, to = copy.target.buffer->space;
  if (to == Space::global && from != Space::global)
    return copy.adds ? CopyRoute::tile_added_to_global : CopyRoute::tile_to_global;
  if (to != Space::shared || from == Space::shared || copy.adds) return std::nullopt;
  return from == Space::global ? CopyRoute::global_to_shared : CopyRoute::registers_to_shared;
}

/// Neighbouring forms that one obstacle rules out.
struct DeclinedForms {
  std::vector<std::string_view> names;
  Obstacle obstacle;
};

class CopySelector {
 public:
  CopySelector(Schedule& schedule, Allowance allowance)
      : schedule_(schedule), allowance_(allowance), revisited_(revisited_tensors(schedule.kernel.body)) {}

  Block select(const Block& block, bool in_loop) {
    Block out;
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<Parallel>();
      if (loop) {
        out.push_back(loop->origin ? select_copy(stmt, *loop->origin, in_loop) : select_gather(stmt));
      } else {
        out.push_back(map_blocks(stmt, [&](const Block& nested) { return select(nested, in_loop || stmt.as<For>()); }));
      }
    }
    return out;
  }

 private:
  Stmt select_copy(const Stmt& stmt, const Copy& copy, bool in_loop) {
    // A store that opts out of what it couldn't have anyway needs no remark.
    if (!copy.allow_tma && route_of(copy) == CopyRoute::tile_to_global && !copy.adds && staging_obstacle(copy))
      return stmt;
    std::vector<DeclinedForms> declined;
    const CopyForm* chosen = nullptr;
    for (const CopyForm& form : copy_forms()) {
      if (form.route != route_of(copy) || !is_candidate(form, copy)) continue;
      if (&form != copy_form(form.kind, schedule_.target.features)) continue;
      const Obstacle obstacle = obstacle_to(form, copy);
      if (!obstacle) {
        chosen = &form;
        break;
      }
      if (declined.empty() || declined.back().obstacle.reason != obstacle.reason) declined.push_back({{}, obstacle});
      declined.back().names.push_back(form.name);
    }
    for (const DeclinedForms& forms : declined) schedule_.remarks.push_back(remark_on(stmt, copy, forms));
    if (chosen) return with_form(*chosen, stmt, copy, in_loop);
    if (declined.empty() || !may_empty_scratch_by_threads(copy, in_loop) || staging_obstacle(copy)) return stmt;
    BulkStore store = through_scratch(copy, stmt.where());
    store.lingers = schedule_.kernel.persistent;
    store.by_threads = true;
    return {std::move(store), stmt.where()};
  }

  Stmt select_gather(const Stmt& stmt) const {
    const Parallel& loop = *stmt.as<Parallel>();
    if (std::ranges::any_of(effects_of(stmt).touched,
                            [](const Buffer& buffer) { return buffer->space == Space::fragment; }))
      return stmt;
    for (const int bytes : {16, 8, 4}) {
      std::optional<AsyncCopy> gather = as_gather(loop, bytes);
      if (!gather || schedule_.views.at(gather->copy.source.buffer).alignment < bytes) continue;
      const layout::SharedLayout& tile = schedule_.shared_layouts.at(gather->copy.target.buffer);
      if (tile.panel_bytes % bytes == 0) return {*std::move(gather), stmt.where()};
    }
    return stmt;
  }

  static Remark remark_on(const Stmt& stmt, const Copy& copy, const DeclinedForms& forms) {
    return {Remark::Kind::copy, stmt.where(),
            fmt::format("the {} {} doesn't use {}: {}", copy.adds ? "addition of" : "copy from", describe(copy),
                        fmt::join(forms.names, " or "), forms.obstacle.reason),
            forms.obstacle.remedy};
  }

  /// Whether the form would gain anything, so that declining it is worth a remark.
  bool is_candidate(const CopyForm& form, const Copy& copy) const {
    const Buffer& source = copy.source.buffer;
    if (!form.takes(copy.target.buffer->dtype)) return false;
    switch (form.kind) {
      case CopyKind::tma_load:
      case CopyKind::cp_async:
      case CopyKind::vector_atomics: return true;
      case CopyKind::stmatrix: return suits_stmatrix(copy);
      case CopyKind::tma_store:
      case CopyKind::bulk_reduce:
        // Accesses from any other layout are coalesced already, which is enough for stores.
        return source->space == Space::shared ? copy.adds || schedule_.shared_layouts.at(source).swizzled
                                              : accumulator_warps(copy.source).has_value();
    }
    internal_error("a copy's form has an unknown kind");
  }

  Obstacle obstacle_to(const CopyForm& form, const Copy& copy) const {
    switch (form.kind) {
      case CopyKind::tma_load:
      case CopyKind::cp_async: return load_obstacle(copy);
      case CopyKind::tma_store:
      case CopyKind::bulk_reduce: return store_obstacle(copy);
      case CopyKind::stmatrix:
      case CopyKind::vector_atomics: return {};
    }
    internal_error("a copy's form has an unknown kind");
  }

  Stmt with_form(const CopyForm& form, const Stmt& stmt, const Copy& copy, bool in_loop) {
    switch (form.kind) {
      case CopyKind::tma_load:  // it stays a cp.async unless the scheduler gives it to a producer
      case CopyKind::cp_async:
        return {AsyncCopy{copy, aligned_bytes(copy) / size_of(copy.target.buffer->dtype)}, stmt.where()};
      case CopyKind::stmatrix: return either_way(in_bounds(copy.target), MatrixStore{copy}, stmt);
      case CopyKind::tma_store:
      case CopyKind::bulk_reduce: return bulk_store(stmt, copy, in_loop);
      case CopyKind::vector_atomics: return stmt;  // lowering widens the atomics of any loop
    }
    internal_error("a copy's form has an unknown kind");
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

  Obstacle load_obstacle(const Copy& copy) const {
    const DType dtype = copy.target.buffer->dtype;
    if (has_valid(copy.target)) return {"its target ends early", "put the valid count on the source"};
    if (!same(copy.pad, constant(dtype, 0)))
      return {"it pads with something other than 0", "pad with 0, and mask the values where they are used"};
    if (copy.source.buffer->dtype != dtype) return conversion();
    return aligned_bytes(copy) < 4 ? misalignment(copy) : Obstacle{};
  }

  /// The warps that hold the region, if it is all of an accumulator-shaped fragment, and only one copy of it is stored.
  std::optional<layout::WarpGrid> accumulator_warps(const Region& region) const {
    if (region.buffer->space != Space::fragment || !is_whole(region) || shape_of(region).size() != 2)
      return std::nullopt;
    const auto warps = layout::warp_grid_of(schedule_.fragment_layouts.at(region.buffer));
    return warps && (warps->replicas == 1 ||
                     (schedule_.solo_fragments.contains(region.buffer) && !warps->transposed &&
                      warps->rows * warps->columns * layout::warp_size == layout::warpgroup_size))
               ? warps
               : std::nullopt;
  }

  bool suits_stmatrix(const Copy& copy) const {
    if (!accumulator_warps(copy.source)) return false;
    const Axis& columns = copy.target.axes.back();
    return !has_valid(copy.target) && columns.kept && is_multiple(columns.start, 8) &&
           schedule_.shared_layouts.at(copy.target.buffer).panel_bytes % 16 == 0;
  }

  /// Of the part of a row that passes through one scratch buffer.
  static int panel_row_bytes(const Copy& copy, const layout::WarpGrid& warps) {
    return copy.target.axes.back().size / (warps.transposed ? 1 : warps.columns) * size_of(copy.target.buffer->dtype);
  }

  /// An accumulator's own stores write 16 bytes of a row at most. From the scratch, a warp writes whole lines.
  bool may_empty_scratch_by_threads(const Copy& copy, bool in_loop) const {
    return route_of(copy) == CopyRoute::tile_to_global && copy.allow_tma && accumulator_warps(copy.source) &&
           copy.target.axes.back().kept && schedule_.views.at(copy.target.buffer).alignment > 0 &&
           (!in_loop || is_on_grid(copy.target));
  }

  Obstacle store_obstacle(const Copy& copy) const {
    if (stores_ == schedule_.block.maps_for_stores()) return too_many_maps();
    if (Obstacle obstacle = staging_obstacle(copy)) return obstacle;
    if (Obstacle obstacle = tma_obstacle(copy, copy.target, schedule_)) return obstacle;
    return accumulator_warps(copy.source) ? Obstacle{} : tma_obstacle(copy.source, schedule_);
  }

  /// To a store from shared memory that nothing waits for.
  Obstacle staging_obstacle(const Copy& copy) const {
    const Buffer& tensor = copy.target.buffer;
    const auto warps = accumulator_warps(copy.source);
    if (warps && allowance_.store_panels == 0) return {"shared memory is short", "use fewer stages or smaller tiles"};
    if (warps && (panel_row_bytes(copy, *warps) % 32 != 0 || size_of(tensor->dtype) > 4)) {
      return {"a warp's columns make no swizzled panel",
              "give each warp a multiple of 32 bytes of a row, in elements of at most 4 bytes"};
    }
    if (!warps && copy.source.buffer->dtype != tensor->dtype) return conversion();
    if (has_valid(copy.source)) return {"its source ends early", "put the valid count on the target"};
    if (schedule_.block.exchanged.contains(tensor))
      return {"another role uses " + tensor->name, fmt::format("leave {} to one role", tensor->name)};
    if (revisited_.contains(tensor)) {
      return {"the kernel comes back to " + tensor->name,
              copy.adds ? fmt::format("only add to {} in this kernel, and fill or read it in another", tensor->name)
                        : fmt::format("make this the kernel's only write of {}, and its last use", tensor->name)};
    }
    return {};
  }

  Stmt bulk_store(const Stmt& stmt, const Copy& copy, bool in_loop) {
    ++stores_;
    BulkStore store = through_scratch(copy, stmt.where());
    store.repeats = in_loop && !copy.adds;  // additions commute, so none waits for an earlier one to land
    const Expr suits = suits_bulk_store(copy.target);
    if (store.scratch)
      store.lingers =
          store.repeats ? is_true(suits) && is_on_grid(copy.target) : in_loop || schedule_.kernel.persistent;
    const Expr takes_tma = simplify(both(suits, in_bounds(copy.source)));
    const bool place_decides = is_on_grid(copy.target) && !has_valid(copy.target) && is_whole(copy.source);
    store.follows_plain_stores = store.repeats && !is_true(takes_tma) && !place_decides;
    BulkStore otherwise = store;
    otherwise.by_threads = true;
    return either_way(takes_tma, store,
                      may_empty_scratch_by_threads(copy, in_loop) ? Stmt(otherwise, stmt.where()) : stmt);
  }

  /// Only an accumulator needs any.
  BulkStore through_scratch(const Copy& copy, const Location& where) {
    const auto warps = accumulator_warps(copy.source);
    if (!warps) return {.copy = copy};
    const int row_bytes = panel_row_bytes(copy, *warps);
    return {.copy = copy,
            .scratch = warps->transposed ? make_strips(copy, row_bytes, *warps, where)
                                         : make_panels(copy, row_bytes, *warps, where),
            .in_strips = warps->transposed};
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
  BufferSet revisited_;
  int stores_ = 0;
};

}  // namespace

Schedule select_copies(Schedule schedule, Allowance allowance) {
  schedule.kernel.body = CopySelector(schedule, allowance).select(schedule.kernel.body, false);
  return schedule;
}

}  // namespace tilejit::passes
