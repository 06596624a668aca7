#include <set>

#include "base/math.hpp"
#include "compiler/analysis/gemm_choice.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/rough_costs.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/normalize/load_ahead.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

std::int64_t bytes_of(const Buffer& tile) { return bytes_for(tile->dtype, product(tile_shape(tile))); }

/// A GEMM of 8 rows does only as its transpose.
bool suits_tensor_cores(const Gemm& gemm) {
  return !tensor_core_obstacle(gemm) || (gemm.batch == 1 && !tensor_core_obstacle(transposed(gemm)));
}

/// Converts an operand to the other's dtype, where that is exact and gets tensor cores.
void widen_operand(const Stmt& stmt, Block& out) {
  if (!stmt.as<Gemm>() || suits_tensor_cores(*stmt.as<Gemm>())) return out.push_back(stmt);
  for (const auto& [own, other] : {std::pair(&Gemm::a, &Gemm::b), std::pair(&Gemm::b, &Gemm::a)}) {
    Gemm gemm = *stmt.as<Gemm>();
    const Region narrow = gemm.*own;
    const DType dtype = (gemm.*other).buffer->dtype;
    if (dtype == narrow.buffer->dtype || !holds_all_values(dtype, narrow.buffer->dtype)) continue;
    gemm.*own = whole(make_buffer(fmt::format("{}_as_{}", narrow.buffer->name, dtype), dtype, narrow.buffer->space,
                                  ir::shape_of(narrow), stmt.where()));
    if (!suits_tensor_cores(gemm)) continue;
    out.emplace_back(plain_copy(narrow, gemm.*own), stmt.where());
    out.emplace_back(std::move(gemm), stmt.where());
    return;
  }
  out.push_back(stmt);
}

/// The loop's one statement, if that stores each element of a matrix in a tile.
const Store* sole_store(const Parallel& loop) {
  const Store* store = loop.body.size() == 1 ? loop.body[0].as<Store>() : nullptr;
  const bool fills = store && store->buffer->space != Space::global && loop.vars.size() == 2 &&
                     store->indices.size() == 2 && loop.extents == tile_shape(store->buffer) &&
                     store->indices[0]->var == loop.vars[0] && store->indices[1]->var == loop.vars[1];
  return fills ? store : nullptr;
}

/// Joins a tile's widening and its scaling in place, which then make one expansion.
void join_scaling(const Stmt& stmt, Block& out) {
  const auto* loop = stmt.as<Parallel>();
  const Store* update = loop && !out.empty() ? sole_store(*loop) : nullptr;
  if (!update || (!out.back().as<Copy>() && !out.back().as<Parallel>())) return out.push_back(stmt);
  const Parallel first =
      out.back().as<Copy>() ? copy_loop(*out.back().as<Copy>(), out.back().where()) : *out.back().as<Parallel>();
  const Store* fill = sole_store(first);
  const Buffer& tile = update->buffer;
  const Expr own = load(tile, update->indices);
  const auto is_narrower = [&](const Expr& node) {
    return node->buffer && node->buffer->space == Space::shared && bytes_of(node->buffer) < bytes_of(tile);
  };
  if (!fill || fill->buffer != tile || !any_node(fill->value, is_narrower) ||
      effects_of(first.body).reads.contains(tile) ||
      any_node(update->value, [&](const Expr& node) { return node->buffer == tile && !same(node, own); })) {
    return out.push_back(stmt);
  }
  const Expr widened =
      substitute(substitute(fill->value, first.vars[0], update->indices[0]), first.vars[1], update->indices[1]);
  Parallel joined = *loop;
  joined.body = {
      {Store{tile, update->indices,
             rewrite(update->value, [&](const Expr& node) { return node->buffer == tile ? widened : node; })},
       stmt.where()}};
  out.back() = {std::move(joined), stmt.where()};
}

class OperandConverter {
 public:
  explicit OperandConverter(Schedule& schedule) : schedule_(schedule), changing_(changing_buffers(schedule)) {
    BufferSet accumulators;
    for_each_operation(schedule.kernel.body, [&](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      if (!gemm) return;
      accumulators.insert(gemm->c.buffer);
      has_left_fragment_ |= gemm->a.buffer->space == Space::fragment;
    });
    free_bytes_ = std::int64_t{4} * fragment_budget(schedule) * schedule.kernel.threads;
    for (const Buffer& sums : accumulators) free_bytes_ -= bytes_of(sums);
    for (const Annotation& annotation : schedule.kernel.annotations) fixed_.insert(annotation.tile);
    for (const Buffer& tile : schedule.block.exchanged) fixed_.insert(tile);
    find_rereads(schedule.kernel.body);
  }

  /// For each loop, innermost first.
  void convert(const Stmt& stmt, Block& out) {
    if (!stmt.as<For>()) return out.push_back(stmt);
    For loop = *stmt.as<For>();
    BufferSet converted;
    loop.body = convert_in(loop.body, converted);
    Block first_loads;
    if (!converted.empty()) load_ahead(loop, converted, changing_, first_loads);
    for (const Buffer& fragment : effects_of(first_loads).writes) schedule_.loaded_ahead.insert(fragment);
    out.insert(out.end(), first_loads.begin(), first_loads.end());
    out.emplace_back(std::move(loop), stmt.where());
  }

 private:
  /// The loop that fills an operand, and the copies that pass its result on, by their places in the block.
  struct Expansion {
    Parallel loop;
    Buffer tile;
    int at;
    std::vector<int> copies;
  };

  void find_rereads(const Block& block) {
    std::set<Buffer> fresh;
    for (const Stmt& stmt : block) {
      const Effects effects = effects_of(stmt);
      if (stmt.as<For>() || stmt.as<If>()) {
        const Stmt shell = map_blocks(stmt, [&](const Block& nested) { return find_rereads(nested), Block{}; });
        for (const Buffer& tile : effects_of(shell).reads) reread_.insert(tile);
        for (const Buffer& tile : effects.touched) fresh.erase(tile);
        continue;
      }
      for (const Buffer& tile : effects.touched) {
        if (tile->space == Space::global || tile->space == Space::local || reread_.contains(tile)) continue;
        const auto* copy = stmt.as<Copy>();
        if (copy ? is_whole(copy->target) && !copy->adds && !effects.reads.contains(tile) : overwrites(stmt, tile)) {
          fresh.insert(tile);
        } else if (effects.writes.contains(tile) || fresh.erase(tile) == 0) {
          reread_.insert(tile);
        }
      }
    }
  }

  Block convert_in(Block block, BufferSet& converted) {
    for (int at = 0; at < count_of(block); ++at) {
      if (block[at].as<If>())
        block[at] = map_blocks(block[at], [&](const Block& body) { return convert_in(body, converted); });
      const auto* gemm = block[at].as<Gemm>();
      if (!gemm || gemm->batch > 1 || gemm->a.buffer == gemm->b.buffer || gemm->c.buffer->space != Space::fragment ||
          !suits_tensor_cores(*gemm))
        continue;
      for (const bool is_right : {true, false}) {
        const Gemm as_left = is_right ? transposed(*gemm) : *gemm;
        const std::optional<Expansion> expansion = find_expansion(block, at, as_left.a);
        if (!expansion || as_left.b.buffer->space != Space::shared || (!is_right && tensor_core_obstacle(*gemm)))
          continue;
        if (bytes_of(expansion->tile) > free_bytes_ || (is_right && !may_swap(*gemm))) {
          schedule_.asides.push_back(
              {Remark::Kind::staging, block[at].where(),
               fmt::format(
                   "{} isn't converted straight into the tensor cores' registers: {}", expansion->tile->name,
                   bytes_of(expansion->tile) > free_bytes_ ? "too few are free" : "the operands can't swap sides")});
          continue;
        }
        at = move_to_registers(block, at, is_right, *expansion, converted);
        break;
      }
    }
    return block;
  }

  /// A product that feeds another wants its accumulator as it is.
  bool may_swap(const Gemm& gemm) const {
    return !has_left_fragment_ && !fixed_.contains(gemm.c.buffer) && !tensor_core_obstacle(transposed(gemm)) &&
           !gains_by_transposing(transposed(gemm), schedule_);
  }

  std::optional<Expansion> find_expansion(const Block& block, int at, Region operand) const {
    std::vector<int> copies;
    for (;;) {
      const Buffer tile = operand.buffer;
      if (!is_whole(operand) || tile->shape.size() != 2 || fixed_.contains(tile) || reread_.contains(tile))
        return std::nullopt;
      while (--at >= 0 && !effects_of(block[at]).touched.contains(tile)) {
      }
      if (at < 0) return std::nullopt;
      const auto* copy = block[at].as<Copy>();
      if (copy && copy->source.buffer->space == Space::fragment && copy->source.buffer->dtype == tile->dtype &&
          tile_shape(copy->source.buffer) == tile_shape(tile) && is_whole(copy->target) &&
          copy->target.buffer == tile) {
        copies.push_back(at);
        operand = copy->source;
        continue;
      }
      const Stmt filler = copy ? Stmt(copy_loop(*copy, block[at].where()), block[at].where()) : block[at];
      if (!filler.as<Parallel>() || !expands_into(filler, tile, block)) return std::nullopt;
      return Expansion{*filler.as<Parallel>(), tile, at, copies};
    }
  }

  /// Whether the loop only makes the tile, from narrower data and from no GEMM's result.
  static bool expands_into(const Stmt& stmt, const Buffer& tile, const Block& block) {
    const Parallel& loop = *stmt.as<Parallel>();
    if (!overwrites(stmt, tile) || loop.vars.size() != 2 ||
        any_stmt(loop.body, [](const Stmt& inner) { return inner.as<Print>(); }))
      return false;
    int stores = 0;
    bool reads_narrower = false;
    for (const ElementAccess& access : element_accesses(loop.body)) {
      const auto follows = [&](const Var& var) {
        return std::ranges::any_of(access.indices, [&](const Expr& index) { return uses(index, var); });
      };
      if (access.buffer->space == Space::local) continue;
      stores += access.write ? 1 : 0;
      if (access.write || access.buffer->space == Space::global || !std::ranges::all_of(loop.vars, follows)) continue;
      if (bytes_of(access.buffer) >= bytes_of(tile) && size_of(access.buffer->dtype) >= size_of(tile->dtype))
        return false;
      reads_narrower = true;
    }
    const BufferSet read = effects_of(stmt).reads;
    const auto makes_input = [&](const Stmt& other) {
      return other.as<Gemm>() && read.contains(other.as<Gemm>()->c.buffer);
    };
    return stores == 1 && reads_narrower && !any_stmt(block, makes_input);
  }

  /// Gives the new place of the last GEMM.
  int move_to_registers(Block& block, int at, bool is_right, const Expansion& expansion, BufferSet& converted) {
    const Gemm original = *block[at].as<Gemm>(), as_left = is_right ? transposed(original) : original;
    const int depth = shape_of(as_left).k, dim = as_left.transpose_a ? 0 : 1;
    const int step = 32 / size_of(expansion.tile->dtype);
    const DType sums = original.c.buffer->dtype;
    // A narrow accumulator would round the sum of the first half, or overflow on it.
    const bool may_halve = !original.promotes && sums == arithmetic_type(sums) && depth % (2 * step) == 0;
    const int parts = schedule_.target.has(Feature::wgmma) && may_halve ? 2 : 1;
    Block loops, gemms;
    for (int part = 0; part < parts; ++part) {
      std::vector<int> shape = tile_shape(expansion.tile);
      const int first = part * (shape[dim] /= parts);
      const Buffer piece = make_buffer(as_left.a.buffer->name + (parts > 1 ? fmt::format("_half{}", part) : ""),
                                       expansion.tile->dtype, Space::fragment, shape, as_left.a.buffer->where);
      schedule_.left_operands.insert(piece);
      converted.insert(piece);
      loops.emplace_back(filling(expansion, piece, dim, first), block[expansion.at].where());

      Gemm gemm = as_left;
      gemm.a = whole(piece);
      gemm.policy = WarpPolicy::automatic;  // each warp converts rows of its own
      const auto is_kept = std::mem_fn(&Axis::kept);
      Axis& along_k = gemm.transpose_b ? *std::find_if(gemm.b.axes.rbegin(), gemm.b.axes.rend(), is_kept)
                                       : *std::ranges::find_if(gemm.b.axes, is_kept);
      along_k = {simplify(along_k.start + first), shape[dim]};
      if (part > 0) gemm.clear = boolean(false);
      gemms.emplace_back(is_right ? transposed(gemm) : gemm, block[at].where());
    }
    free_bytes_ -= bytes_of(expansion.tile);
    // With fewer, memory is the limit. With 256, a GEMM hides the conversion.
    if (const int rows = shape_of(as_left).n; rows >= 64 && rows < 256) {
      schedule_.asides.push_back({Remark::Kind::staging, block[at].where(),
                                  fmt::format("each element of {} is converted for only {} rows of {}",
                                              expansion.tile->name, rows, as_left.b.buffer->name),
                                  "where the matrix has them, take 256 rows at a time"});
    }

    Block out;
    for (int place = 0; place <= at; ++place) {
      if (std::ranges::count(expansion.copies, place) > 0) continue;
      std::ranges::copy(place == at             ? gemms
                        : place == expansion.at ? loops
                                                : Block{block[place]},
                        std::back_inserter(out));
    }
    const int last = count_of(out) - 1;
    out.insert(out.end(), block.begin() + at + 1, block.end());
    block = std::move(out);
    return last;
  }

  /// The part of the loop that makes `piece`, which starts at `first` along `dim`.
  static Parallel filling(const Expansion& expansion, const Buffer& piece, int dim, int first) {
    const Parallel& loop = expansion.loop;
    const auto fills = [&](const Stmt& stmt) { return stmt.as<Store>() && stmt.as<Store>()->buffer == expansion.tile; };
    const auto store = std::ranges::find_if(loop.body, fills);
    const std::vector<int> dims = plain_dims({expansion.tile, store->as<Store>()->indices}, loop).value();
    return make_loop(loop.label, tile_shape(piece), [&](const Position& at) {
      Block body = loop.body;
      body[store - loop.body.begin()] = {Store{piece, at, store->as<Store>()->value}, store->where()};
      for (int own = 0; own < count_of(dims); ++own)
        body = substitute(body, loop.vars[dims[own]], own == dim ? at[own] + first : at[own]);
      return with_fresh_vars(body);
    });
  }

  Schedule& schedule_;
  BufferSet changing_;
  BufferSet fixed_;              ///< Tiles whose place or layout isn't this pass's to choose.
  BufferSet reread_;             ///< Tiles that something uses other than once after each time they are overwritten.
  std::int64_t free_bytes_ = 0;  ///< Of registers.
  bool has_left_fragment_ = false;
};

}  // namespace

Schedule convert_operands(Schedule schedule) {
  schedule.kernel.body = expand_stmts(schedule.kernel.body, widen_operand);
  if (any_stmt(schedule.kernel.body, [](const Stmt& stmt) { return stmt.as<Gemm>(); }))
    schedule.kernel.body = expand_stmts(schedule.kernel.body, join_scaling);
  OperandConverter converter(schedule);
  schedule.kernel.body =
      expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) { converter.convert(stmt, out); });
  return schedule;
}

}  // namespace tilejit::passes
