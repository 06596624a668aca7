#include "base/math.hpp"
#include "compiler/analysis/gemm_choice.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/select/transposition.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

bool is_whole_matrix_fragment(const Region& region) {
  return region.buffer->space == Space::fragment && region.axes.size() == 2 && is_whole(region);
}

int panel_bytes_of(const Buffer& tile) { return layout::widest_panel(tile_shape(tile), size_of(tile->dtype)); }

/// Whether ldmatrix and a wgmma descriptor can both point at the region.
bool is_addressable(const Region& region, bool k_major) {
  if (region.buffer->space != Space::shared) return false;
  const Axis& rows = region.axes[region.axes.size() - 2];
  const Axis& columns = region.axes.back();
  const int panel = panel_bytes_of(region.buffer);
  return rows.kept && columns.kept && panel != 0 && is_multiple(rows.start, 8) &&
         is_multiple(columns.start, (k_major ? 32 : panel) / size_of(region.buffer->dtype));
}

Expr truncate_to_tf32(const Expr& value) {
  if (value->dtype != DType::f32) return value;
  return reinterpret(DType::f32, ir::apply(Op::bit_and, {reinterpret(DType::i32, value), integer(-(1 << 13))}));
}

/// What a kernel does with the results of its GEMMs.
struct ResultUses {
  bool chained = false;  ///< Some GEMM's left operand is a fragment.
  BufferSet scores;      ///< Reduced along their rows, beside another accumulator for all the warps to work on.
  std::int64_t all_sums = 0;
};

ResultUses result_uses(const Block& body) {
  ResultUses uses;
  BufferSet accumulators, reduced;
  std::vector<Effects> elementwise;
  for_each_operation(body, [&](const Stmt& stmt) {
    if (const auto* gemm = stmt.as<Gemm>()) {
      uses.chained |= gemm->a.buffer->space == Space::fragment;
      accumulators.insert(gemm->c.buffer);
    } else if (const auto* reduce = stmt.as<Reduce>(); reduce && reduce->dim == 1 && !reduce->cluster) {
      reduced.insert(reduce->source.buffer);
    } else if (stmt.as<Parallel>() || stmt.as<Copy>()) {
      elementwise.push_back(effects_of(stmt));
    }
  });
  if (std::ranges::distance(accumulators) < 2) return uses;
  for (const Buffer& sums : accumulators) {
    uses.all_sums += product(tile_shape(sums));
    const auto passes_on = [&](const Effects& step) {
      return step.reads.contains(sums) && std::ranges::any_of(step.writes, [&](const Buffer& next) {
               return reduced.contains(next) && tile_shape(next) == tile_shape(sums);
             });
    };
    if (reduced.contains(sums) || std::ranges::any_of(elementwise, passes_on)) uses.scores.insert(sums);
  }
  return uses;
}

/// Rewrites one gemm.
class GemmSelector {
 public:
  GemmSelector(Schedule& schedule, const ResultUses& uses, const Stmt& stmt, Block& out)
      : schedule_(schedule), uses_(uses), gemm_(*stmt.as<Gemm>()), where_(stmt.where()), out_(out) {}

  void select() {
    const Region result = gemm_.c;
    is_transposed_ = should_transpose();
    if (is_transposed_) gemm_ = transposed(gemm_);
    if (const Obstacle obstacle = tensor_core_obstacle(gemm_); !obstacle) {
      use_tensor_cores();
    } else {
      remark("this gemm uses plain multiply-adds: " + obstacle.reason, obstacle.remedy);
      use_multiply_adds();
    }
    if (gemm_.c.buffer != result.buffer) emit(plain_copy(gemm_.c, result));
  }

 private:
  void emit(StmtNode node) { out_.emplace_back(std::move(node), where_); }
  void remark(std::string text, std::string remedy) {
    schedule_.remarks.push_back({Remark::Kind::gemm, where_, std::move(text), std::move(remedy)});
  }
  void aside(std::string text, std::string remedy) {
    schedule_.asides.push_back({Remark::Kind::staging, where_, std::move(text), std::move(remedy)});
  }

  Region temporary(const Region& like, DType dtype, Space space, const std::vector<int>& shape) const {
    return whole(make_buffer(like.buffer->name + "_operand", dtype, space, shape, where_));
  }

  Region copied(const Region& region, DType dtype, Space space) {
    Region copy = temporary(region, dtype, space, ir::shape_of(region));
    emit(plain_copy(region, copy));
    return copy;
  }

  /// The grid that the accumulator is laid out for already, if any.
  std::optional<layout::WarpGrid> anchored_warps() const {
    const auto known = schedule_.fragment_layouts.find(gemm_.c.buffer);
    if (!can_accumulate_in_place() || known == schedule_.fragment_layouts.end()) return std::nullopt;
    const auto warps = layout::warp_grid_of(known->second);
    return warps && warps->transposed && gemm_.batch > 1 ? std::nullopt : warps;
  }

  bool should_transpose() const {
    if (gemm_.batch > 1) return false;
    if (const auto warps = anchored_warps()) return warps->transposed && !tensor_core_obstacle(transposed(gemm_));
    if (schedule_.left_operands.contains(gemm_.b.buffer)) return true;
    return !uses_.chained && gemm_.policy == WarpPolicy::automatic && gains_by_transposing(gemm_, schedule_);
  }

  void use_own_accumulator() {
    aside(fmt::format("the sums are kept in registers of their own, and copied to {} afterwards", gemm_.c.buffer->name),
          fmt::format("sum into a whole {} fragment that has an accumulator's layout, or no annotation", sum_type()));
    const Region own = temporary(gemm_.c, sum_type(), Space::fragment, ir::shape_of(gemm_.c));
    if (!is_true(gemm_.clear)) emit(plain_copy(gemm_.c, own));
    gemm_.c = own;
  }

  DType sum_type() const { return arithmetic_type(gemm_.c.buffer->dtype); }
  bool can_accumulate_in_place() const {
    return is_whole_matrix_fragment(gemm_.c) && gemm_.c.buffer->dtype == sum_type();
  }

  void clear_separately() {
    const Stmt zero(assign_each("clear", gemm_.c, where_, [](const Position&) { return integer(0); }), where_);
    if (is_true(gemm_.clear)) {
      out_.push_back(zero);
    } else if (!is_false(gemm_.clear)) {
      emit(If{gemm_.clear, {zero}, {}});
    }
    gemm_.clear = boolean(false);
  }

  void use_multiply_adds() {
    for (Region* operand : {&gemm_.a, &gemm_.b}) {
      if (operand->buffer->space == Space::fragment) *operand = copied(*operand, operand->buffer->dtype, Space::shared);
    }
    if (!can_accumulate_in_place()) use_own_accumulator();
    clear_separately();
    const int depth = shape_of(gemm_).k;
    const Var k = make_index("k", depth);
    const auto factor = [&](const Region& operand, const Expr& other, const Expr& inner, bool k_first) {
      const Expr value = element(operand, k_first ? Position{inner, other} : Position{other, inner});
      return cast(sum_type(), gemm_.tf32 ? truncate_to_tf32(value) : value);
    };
    const auto multiply_add = [&](const Position& at) {
      const Expr a = factor(gemm_.a, at[0], ref(k), gemm_.transpose_a);
      const Expr b = factor(gemm_.b, at[1], k_of_b(gemm_, at[0], ref(k)), !gemm_.transpose_b);
      const Expr sum = element(gemm_.c, at);
      return is_float(sum_type()) ? ir::apply(Op::fma, {a, b, sum}) : sum + a * b;
    };
    emit(For{k, integer(0), integer(depth), 0, {{assign_each("gemm", gemm_.c, where_, multiply_add), where_}}});
  }

  /// Fixes the fragment's layout, unless it has another already.
  bool anchor(const Buffer& fragment, const layout::FragmentLayout& layout) {
    return schedule_.fragment_layouts.try_emplace(fragment, layout).first->second == layout;
  }

  layout::WarpGrid anchor_accumulator() {
    if (const auto warps = anchored_warps()) return *warps;
    if (!can_accumulate_in_place() || schedule_.fragment_layouts.contains(gemm_.c.buffer)) use_own_accumulator();
    layout::WarpGrid warps =
        choose_warp_grid(gemm_, schedule_, uses_.chained || gemm_.a.buffer->space == Space::fragment);
    const bool is_scores = !is_transposed_ && uses_.scores.contains(gemm_.c.buffer);
    if (const auto solo = is_scores ? solo_warp_grid(gemm_, warps, uses_.all_sums, schedule_) : std::nullopt) {
      warps = *solo;
      schedule_.solo_fragments.insert(gemm_.c.buffer);
    }
    warps.transposed = is_transposed_;
    const GemmShape shape = shape_of(gemm_);
    anchor(gemm_.c.buffer, layout::accumulator_layout(shape.m, shape.n, warps));
    return warps;
  }

  /// Whether the user has laid the tile out in a way that the instruction can't read.
  bool defies(const Buffer& tile, bool wgmma) const {
    return std::ranges::any_of(schedule_.kernel.annotations, [&](const Annotation& annotation) {
      const auto* given = std::get_if<layout::SharedLayout>(&annotation.layout);
      return given && annotation.tile == tile && (wgmma ? !given->has_wgmma_form() : given->panel_bytes % 16 != 0);
    });
  }

  /// Leaves the operand in shared memory, running along K unless the form transposes. Returns whether it turned.
  bool place_in_shared(Region& operand, bool k_major, const MmaForm& form) {
    const bool wgmma = form.instruction->is_async;
    const DType dtype = operand.buffer->dtype;
    const std::string name = operand.buffer->name;
    if (k_major || form.transposes) {
      if (defies(operand.buffer, wgmma)) {
        remark(fmt::format("{} is copied first: {} can't read the layout that it is annotated with", name,
                           wgmma ? "wgmma" : "ldmatrix"),
               wgmma ? "use tile_to_shape of a swizzle atom" : "keep each 16 bytes of a row together and aligned");
      } else if (!is_addressable(operand, k_major)) {
        aside(
            fmt::format("{} is copied to a shared tile first: tensor cores can't read it where it is", name),
            "pass a shared tile, or a region that starts on a multiple of 8 rows and on a panel; a may also be a whole "
            "fragment, not transposed, that has the left operand's layout or no other");
      } else {
        return false;
      }
      operand = copied(operand, dtype, Space::shared);
      return false;
    }
    remark(fmt::format("{} is transposed first: tensor cores need {} operands to run along K", name, dtype),
           "store a as M x K, and b as N x K with transpose_b");
    const std::vector<int> shape = ir::shape_of(operand);
    const Region turned = temporary(operand, dtype, Space::shared, {shape[1], shape[0]});
    std::ranges::move(transposition(operand, turned.buffer, where_, schedule_), std::back_inserter(out_));
    operand = turned;
    return true;
  }

  /// Each wgmma must start on a panel of an N-major b, so a narrow share gets narrow panels.
  MmaChoice choose_with_panels(const layout::WarpGrid& warps) {
    const Buffer& tile = gemm_.b.buffer;
    const auto with = [&](int panel_bytes) {
      return choose_mma(gemm_, warps, gemm_.transpose_b ? 0 : panel_bytes / size_of(tile->dtype), schedule_);
    };
    MmaChoice widest = with(panel_bytes_of(tile));
    if (!widest.declined || std::ranges::count(schedule_.kernel.annotations, tile, &Annotation::tile) > 0)
      return widest;
    constexpr int narrowest_swizzle = 32;
    for (int bytes = panel_bytes_of(tile) / 2; bytes >= narrowest_swizzle; bytes /= 2) {
      if (MmaChoice choice = with(bytes); !choice.declined) {
        int& limit = schedule_.widest_panels.try_emplace(tile, bytes).first->second;
        limit = std::min(limit, bytes);
        return choice;
      }
    }
    return widest;
  }

  void use_tensor_cores() {
    const layout::WarpGrid warps = anchor_accumulator();
    const MmaForm& form = *choose_mma(gemm_, warps, 0, schedule_).form;
    if (form.widened_to) {
      remark(fmt::format("fp8 operands are widened to {}, since only wgmma takes them", *form.widened_to),
             "compile for sm_90a, with 64 rows for each 128 threads");
      gemm_.promotes = false;
      gemm_.a = copied(gemm_.a, *form.widened_to, Space::shared);
      gemm_.b = copied(gemm_.b, *form.widened_to, Space::shared);
    }

    const GemmShape shape = shape_of(gemm_);
    const int element_bytes = size_of(gemm_.a.buffer->dtype);
    const layout::FragmentLayout left = layout::left_operand_layout(shape.m, shape.k, element_bytes, warps);
    const bool a_in_registers =
        is_whole_matrix_fragment(gemm_.a) && (!gemm_.transpose_a || schedule_.left_operands.contains(gemm_.a.buffer)) &&
        anchor(gemm_.a.buffer, gemm_.transpose_a ? layout::project(left, std::array{1, 0}) : left);
    if (!a_in_registers && place_in_shared(gemm_.a, !gemm_.transpose_a, form)) gemm_.transpose_a = false;
    if (place_in_shared(gemm_.b, gemm_.transpose_b, form)) gemm_.transpose_b = true;

    const auto [chosen, width, declined] = choose_with_panels(warps);
    if (declined)
      remark(fmt::format("this gemm uses {}: {}", chosen->instruction->name, declined.reason), declined.remedy);
    if (gemm_.promotes) {
      schedule_.asides.push_back(
          {Remark::Kind::gemm, where_,
           fmt::format("each wgmma is waited for after {} of K, and its sums are added in f32", promotion_depth),
           "set fast_sums, if 14 bits of the sums are enough"});
    }
    if (width == 0 || gemm_.promotes) clear_separately();
    emit_if_inside({gemm_, warps, width});
  }

  /// Tensor cores read whatever lies at an address, so operands that leave their tiles are multiplied one by one.
  void emit_if_inside(const TensorGemm& product) {
    const Expr inside = simplify(both(in_bounds(gemm_.a), in_bounds(gemm_.b)));
    if (is_true(inside)) return emit(product);
    aside("the GPU tests whether this gemm's operands lie inside their tiles, and finishes it before going on",
          "compute their positions from loop indices, or clamp them");
    Block one_by_one;
    GemmSelector(schedule_, uses_, {is_transposed_ ? transposed(gemm_) : gemm_, where_}, one_by_one)
        .use_multiply_adds();
    emit(If{inside, {{product, where_}}, std::move(one_by_one)});
  }

  Schedule& schedule_;
  const ResultUses& uses_;
  Gemm gemm_;
  Location where_;
  Block& out_;
  bool is_transposed_ = false;
};

void anchor_annotations(Schedule& schedule) {
  for (const Annotation& annotation : schedule.kernel.annotations) {
    const auto* layout = std::get_if<layout::FragmentLayout>(&annotation.layout);
    if (!layout) continue;
    if (const std::string defect = layout::find_defect(*layout, schedule.kernel.threads); !defect.empty()) {
      fail_at(annotation.where, "this is no layout for {}: {}.", annotation.tile->name, defect);
    }
    schedule.fragment_layouts[annotation.tile] = layout::canonical(*layout);
  }
}

}  // namespace

Schedule select_gemms(Schedule schedule) {
  anchor_annotations(schedule);
  const ResultUses uses = result_uses(schedule.kernel.body);
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    if (stmt.as<Gemm>()) {
      GemmSelector(schedule, uses, stmt, out).select();
    } else {
      out.push_back(stmt);
    }
  });
  return schedule;
}

}  // namespace tilejit::passes
