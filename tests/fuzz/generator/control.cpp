// Kernels, loops and branches.
#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {
namespace {

constexpr int max_runs = 24;
constexpr int max_nesting = 3;
/// Elements moved or computed: a fraction of a second in the simulator.
constexpr std::int64_t max_work = 400'000;

template <class Item>
void truncate(std::vector<Item>& items, std::size_t size) {
  while (items.size() > size) items.pop_back();
}

}  // namespace

std::vector<ArgumentSpec> Generator::write_program() {
  choose_.repeat(choose_.one_in(4) ? 3 : 1, [&] {
    scoped([&] { kernel(); });
    for (const Window& tensor : std::exchange(written_, {})) finished_.push_back(tensor);
  });
  return std::move(arguments_);
}

void Generator::choose_options() {
  threads_ = choose_.pick({128, 128, 128, 128, 128, 256, 256, 256, 256, 32, 64, 96, 160, 192, 384, 384, 512});
  tidiness_ = choose_.pick({8, 1});
  persistent_ = choose_.one_in(3);
  options_ = {threads_, static_cast<T::BlockOrder>(choose_.below(3))};
  if (choose_.one_in(2)) options_.cluster = choose_.pick({2, 2, 2, 2, 2, 3, 4, 4, 8});
  if (persistent_) options_.teams = std::min(choose_.pick({1, 2, 2, 3}), 1024 / threads_);
  options_.early_start = choose_.one_in(4);
  has_roles_ = options_.teams == 1 && options_.cluster == 1 && choose_.one_in(4);
  if (options_.cluster > 1 || options_.teams > 1) tidiness_ = choose_.pick({32, 32, tidiness_});  // both need TMA
}

void Generator::kernel() {
  choose_options();
  shared_bytes_ = largest_tile_bytes_ = 0;
  // 17 rows of blocks end in a short group.
  const std::vector<Shape> grids{{1}, {2}, {3}, {5}, {2, 1}, {1, 3}, {2, 2}, {2, 1, 2}, {1, 2, 3}, {2, 17}};
  const int few = options_.teams > 1 ? 1 : 6;  // teams need several tiles for each block
  Shape grid = grids[choose_.weighted({4 * few, 2 * few + 2, 4, 2, 2, 2, 6, 2, 1, 1})];
  grid[0] *= options_.cluster;
  Position extents;
  for (const int extent : grid) {
    extents.push_back(choose_.one_in(5) ? scalar_argument(T::i32, extent, extent).expr : Expr(extent));
  }
  const auto launch = [&](const auto&... each) {
    for (const auto& block : persistent_ ? T::Persistent(each..., options_) : T::Kernel(each..., options_)) {
      if constexpr (sizeof...(each) == 1) {
        kernel_body({block}, grid);
      } else {
        kernel_body(Position(block.begin(), block.end()), grid);
      }
    }
  };
  if (grid.size() == 1) launch(extents[0]);
  if (grid.size() == 2) launch(extents[0], extents[1]);
  if (grid.size() == 3) launch(extents[0], extents[1], extents[2]);
}

void Generator::kernel_body(const Position& block, const Shape& grid) {
  // A tile that doesn't follow a block's rank is common to its cluster.
  const int cluster = options_.cluster;
  if (cluster > 1) counters_.push_back({block[0] % cluster, cluster, true});
  counters_.push_back({cluster > 1 ? block[0] / cluster : block[0], grid[0] / cluster, true});
  for (int dim = 1; dim < count_of(grid); ++dim) counters_.push_back({block[dim], grid[dim], true});
  nesting_ = 0;
  if (has_roles_) return roles();
  statements();
  if (!choose_.one_in(12)) return;
  scoped([&] {
    in_step_ = false;
    T::If(condition(), [] { T::Return(); });
    statements();
  });
}

void Generator::scoped(const Action& body) {
  const std::array sizes{counters_.size(), tiles_.size(), spares_.size(), values_.size()};
  const int outer = nesting_++;
  const bool was_in_step = in_step_;
  body();
  nesting_ = outer;
  in_step_ = was_in_step;
  truncate(counters_, sizes[0]);
  truncate(tiles_, sizes[1]);
  truncate(spares_, sizes[2]);
  truncate(values_, sizes[3]);
}

void Generator::loop(const Action& body) {
  const int stages = choose_.pick({2, 2, 2, 3, 3, 3, 4, 1, 0});
  const int iterations =
      std::min(choose_.one_in(20) ? 0 : choose_.between(1, stages + 3), std::max(max_runs / runs(), 2));
  const Expr start = choose_.one_of<Expr>(
      {{6, [] { return 0; }}, {1, [&] { return choose_.between(-2, 3); }}, {1, [&] { return index_below(3); }}});
  // A count below zero means no iterations too.
  const bool varies = choose_.one_in(3);
  const Expr stop = start + (varies ? iterations - index_below(3) : Expr(iterations));
  // The body may find its place from a counter, or in a table.
  const int spelling = choose_.weighted({8, 2, 1});
  const int count = std::max(iterations, 1);
  std::optional<T::Variable> counter;
  std::optional<Window> table;
  if (spelling == 1) counter.emplace(T::alloc_var(T::i32));
  if (spelling == 2) {
    table.emplace(declare({{count}, T::i32, choose_.pick({Space::shared, Space::fragment})}));
    in_parallel({count}, [&](const Position& at) { table->at(at) = at[0]; });
  }
  enum Exit : std::uint8_t { none, before, after };
  const auto exit = static_cast<Exit>(choose_.weighted({16, 1, 1}));
  const auto run_body = [&](const Expr& iteration) {
    scoped([&] {
      counters_.push_back({counter ? Expr(*counter)
                           : table ? Expr(table->at({iteration - start}))
                                   : iteration - start,
                           count});
      if (counter) *counter += 1;
      in_step_ = in_step_ && !varies && exit == none;
      if (exit == before) T::If(condition(), [] { T::Break(); });
      body();
      if (exit == after) T::If(condition(), [] { T::Break(); });
    });
  };
  if (counter && choose_.one_in(6)) return T::While([&] { return *counter < stop - start; }, [&] { run_body(start); });
  for (const Expr iteration :
       stages == 0 && choose_.one_in(2) ? T::Serial(start, stop) : T::Pipelined(start, stop, {stages}))
    run_body(iteration);
}

void Generator::under_control(const Action& body) {
  const int room = nesting_ < max_nesting ? 1 : 0;
  const Action inner = [&] { choose_.one_of({{3, body}, {1, [&] { under_control(body); }}}); };
  const Action branch = [&] { scoped([&] { in_step_ = false, inner(); }); };
  const Action common_branch = [&] { T::If(counters_[1].index % 3 != 1, [&] { scoped(inner); }); };
  choose_.one_of({{1, body},
                  {8 * room, [&] { loop(inner); }},
                  {options_.cluster > 1 ? room : 0, common_branch},
                  {2 * room, [&] { T::If(condition(), branch); }},
                  {room, [&] { T::If(condition(), branch).Else(branch); }}});
}

int Generator::runs() const {
  int runs = 1;
  for (const Counter& counter : counters_) runs *= counter.count;
  return runs;
}

void Generator::spend(std::int64_t elements) {
  work_ += (elements + threads_) * runs();
  require(work_ <= max_work);
}

}  // namespace tilejit::fuzz
