#include "compiler/lang/packed_stores.hpp"

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

class StoreJoiner {
 public:
  explicit StoreJoiner(const Tracer& tracer) : tracer_(tracer) {}

  ir::Stmt join(const ir::Stmt& stmt) const {
    const ir::Parallel& loop = *stmt.as<ir::Parallel>();
    const ir::Block stores = part_stores(loop.body);
    if (stores.empty()) return stmt;
    const int count = parts_in_word(stores.front());
    for (int dim = count_of(loop.vars) - 1; dim >= 0; --dim) {
      if (loop.extents[dim] % count != 0) continue;
      ir::Parallel joined = loop;
      joined.vars[dim] = ir::make_index(loop.vars[dim]->name, joined.extents[dim] /= count);
      std::vector<ir::Block> copies;
      for (int part = 0; part < count; ++part)
        copies.push_back(own_copy(ir::substitute(loop.body, loop.vars[dim], ir::ref(joined.vars[dim]) * count + part)));
      if (!fill_whole_words(copies)) continue;
      joined.body = interleaved(copies);
      return {std::move(joined), stmt.where()};
    }
    const ir::Buffer& parts = stores.front().as<ir::Store>()->buffer;
    fail_at(stores.front().where(),
            "{} elements of {} share a {}, so one index of the loop must run along the row, from a multiple of {} and "
            "for a multiple of {}. Store such runs, and only one packed dtype in a loop.",
            count, parts->name, tracer_.root_of(parts)->dtype == u8 ? "byte" : "word", count, count);
  }

 private:
  bool is_part_store(const ir::Stmt& stmt) const {
    return stmt.as<ir::Store>() != nullptr && tracer_.view_of(stmt.as<ir::Store>()->buffer) != nullptr;
  }

  static int parts_in_word(const ir::Stmt& store) {
    return static_cast<int>(ir::as_integer(store.as<ir::Store>()->buffer->shape.back()).value());
  }

  ir::Block part_stores(const ir::Block& block) const {
    ir::Block stores;
    ir::for_each_stmt(block, [&](const ir::Stmt& stmt) {
      if (is_part_store(stmt)) stores.push_back(stmt);
    });
    return stores;
  }

  /// With variables of its own, and simplified.
  static ir::Block own_copy(const ir::Block& body) {
    ir::Block copy = ir::map_all_exprs(ir::with_fresh_vars(body), ir::simplify);
    for (const ir::Buffer& buffer : ir::effects_of(body).writes) {
      if (buffer->space == ir::Space::local)
        copy = ir::redirect(copy, buffer, std::make_shared<const ir::BufferNode>(*buffer));
    }
    return copy;
  }

  /// Whether the n-th copy of each store fills the n-th part of one and the same word.
  bool fill_whole_words(const std::vector<ir::Block>& copies) const {
    const ir::Block firsts = part_stores(copies.front());
    for (int part = 0; part < count_of(copies); ++part) {
      const auto fits = [&](const ir::Stmt& own, const ir::Stmt& first) {
        const Position wanted = with_last(first.as<ir::Store>()->indices, ir::integer(part));
        return parts_in_word(own) == count_of(copies) &&
               std::ranges::equal(own.as<ir::Store>()->indices, wanted, ir::same);
      };
      if (!std::ranges::equal(part_stores(copies[part]), firsts, fits)) return false;
    }
    return true;
  }

  /// One store of the word. If `parts` don't fill it, the rest is kept.
  ir::Stmt store_word(const ir::Block& parts) const {
    const ir::Store& first = *parts.front().as<ir::Store>();
    const ir::Buffer root = tracer_.root_of(first.buffer);
    const Position indices(first.indices.begin(), first.indices.end() - 1);
    const int width = bits_of(first.buffer->dtype);
    ir::Expr word = ir::integer(0, bits_of(root->dtype) == 64 ? u64 : u32);
    Bits written = 0;
    for (const ir::Stmt& part : parts) {
      const ir::Store& store = *part.as<ir::Store>();
      const std::int64_t shift = ir::as_integer(store.indices.back()).value() * width;
      const ir::Expr bits =
          ir::apply(ir::Op::shift_left, {ir::cast(word->dtype, to_bits(store.value)), ir::integer(shift, word->dtype)});
      word = ir::apply(ir::Op::bit_or, {word, bits});
      written |= ((Bits{1} << width) - 1) << shift;
    }
    if (count_of(parts) < parts_in_word(parts.front())) {
      const ir::Expr kept = ir::integer(static_cast<std::int64_t>(~written), word->dtype);
      word = ir::apply(ir::Op::bit_or, {word, ir::apply(ir::Op::bit_and, {to_bits(ir::load(root, indices)), kept})});
    }
    return {ir::Store{root, indices, from_bits(root->dtype, word)}, parts.front().where()};
  }

  /// Iterations are independent, so the copies may run statement by statement.
  ir::Block interleaved(const std::vector<ir::Block>& copies) const {
    ir::Block out;
    for (std::size_t at = 0; at < copies.front().size(); ++at) {
      ir::Block same_place;
      for (const ir::Block& copy : copies) same_place.push_back(copy[at]);
      const ir::Stmt& first = same_place.front();
      const auto has_same_condition = [&](const ir::Stmt& stmt) {
        return ir::same(stmt.as<ir::If>()->condition, first.as<ir::If>()->condition);
      };
      if (is_part_store(first)) {
        out.push_back(store_word(same_place));
      } else if (first.as<ir::If>() != nullptr && std::ranges::all_of(same_place, has_same_condition)) {
        std::vector<ir::Block> thens, elses;
        for (const ir::Stmt& branch : same_place) {
          thens.push_back(branch.as<ir::If>()->then_body);
          elses.push_back(branch.as<ir::If>()->else_body);
        }
        out.emplace_back(ir::If{first.as<ir::If>()->condition, interleaved(thens), interleaved(elses)}, first.where());
      } else {
        const auto one_by_one = [&](const ir::Stmt& stmt, ir::Block& into) {
          into.push_back(is_part_store(stmt) ? store_word({stmt}) : stmt);
        };
        std::ranges::copy(ir::expand_stmts(same_place, one_by_one), std::back_inserter(out));
      }
    }
    return out;
  }

  const Tracer& tracer_;
};

}  // namespace

ir::Block join_packed_stores(const ir::Block& body, const Tracer& tracer) {
  return ir::expand_stmts(body, [&](const ir::Stmt& stmt, ir::Block& out) {
    out.push_back(stmt.as<ir::Parallel>() != nullptr ? StoreJoiner(tracer).join(stmt) : stmt);
  });
}

}  // namespace tilejit::lang
