// Each remedy that an explanation gives, followed.
#include "advice.hpp"

namespace tilejit::test {
namespace {

using G = const GemmParts&;
using K = const T::Expr&;

TEST_CASE("a plain GEMM gets no advice") { CHECK(advice_on(AdvisedGemm{}).empty()); }

TEST_CASE("advice on a GEMM's instruction works") {
  check_gemm_advice("compile for sm_90a, which an H100", {.target = "sm_80"});
  check_gemm_advice("with the tf32 option", {.dtype = T::f32}, {.dtype = T::f32, .product = {.tf32 = true}});
  check_gemm_advice("pad the tiles to 64x64x32", {.k = 24}, {.k = 32});
  check_gemm_advice("use a multiple of 64 rows and of 128 threads", {.m = 32, .n = 32}, {.n = 32});
  check_advice("give each a multiple of 64 rows", [](bool follows) {
    const int rows = follows ? 128 : 64;
    const T::Tensor X("X", {128, 64}, T::f16), Y("Y", {rows, 64}, T::f32);
    for (auto block : T::Kernel(1)) {
      const auto x = T::alloc_shared({128, 64}, T::f16), y = T::alloc_fragment({rows, 64}, T::f32);
      T::copy(X(block, 0), x);
      T::gemm(x(T::slice(0, rows), T::all), x, y, {.clear_accum = true, .batch = 2});
      T::copy(y, Y);
    }
  });
  const AdvisedGemm fp8{.k = 128, .dtype = T::e4m3, .product = {.transpose_b = true}};
  check_gemm_advice("b as N x K with transpose_b", {.k = 128, .dtype = T::e4m3}, fp8);
  check_gemm_advice("compile for sm_90a, with 64 rows", {.target = "sm_89", .k = 128, .dtype = T::e4m3}, fp8);
  check_gemm_advice("set fast_sums", fp8,
                    {.k = 128, .dtype = T::e4m3, .product = {.transpose_b = true, .fast_sums = true}});
}

TEST_CASE("advice on a GEMM's operands works") {
  const auto with_layout = [](const MemoryLayout& layout, const char* target = "sm_90a") {
    return AdvisedGemm{.target = target, .prepare = [=](G g) { T::annotate_layout(g.a, layout); }};
  };
  const MemoryLayout atoms = tile_to_shape(MemoryLayout::swizzle_atom(64, T::f16), {64, 64});
  const MemoryLayout padded = MemoryLayout::strided({64, 64}, {72, 1}), odd = MemoryLayout::strided({64, 64}, {65, 1});
  check_gemm_advice("use tile_to_shape of a swizzle atom", with_layout(padded), with_layout(atoms));
  check_gemm_advice("use row-major order, or tile_to_shape", with_layout(padded), with_layout(atoms));
  check_gemm_advice("keep each 16 bytes of a row together", with_layout(odd, "sm_80"), with_layout(padded, "sm_80"));
  check_gemm_advice("in contiguous runs of a multiple of 16 bytes", with_layout(odd), with_layout(padded));

  const auto from_row = [](const std::function<T::Expr(K)>& row) {
    return AdvisedGemm{
        .multiply = [=](G g, K k) { T::gemm(g.a(T::all, T::slice(0, 16)), g.b(T::slice(row(k), 16), T::all), g.c); }};
  };
  const auto given = [] { return T::Expr(T::Scalar("given", T::i32)); };
  check_gemm_advice("starts on a multiple of 8 rows", from_row([](K) { return 4; }), from_row([](K) { return 8; }));
  check_gemm_advice("compute their positions from loop indices, or clamp them",
                    from_row([&](K) { return 8 * given(); }), from_row([&](K) { return 8 * T::clamp(given(), 0, 6); }));
  check_gemm_advice("sum into a whole f32 fragment", {.prepare = [](G g) {
                      T::annotate_layout(g.c, {.threads = {{64, 1, 1}, {2, 0, 1}}, .registers = {{32, 0, 2}}});
                    }});
}

TEST_CASE("advice on a fragment that passes through shared memory works") {
  check_advice("or make it a shared tile", [](bool follows) {
    const T::Tensor X("X", {64, 64}, T::f32), Y("Y", {64, 64}, T::f32);
    for (auto block : T::Kernel(1)) {
      const auto x = follows ? T::alloc_shared({64, 64}, T::f32) : T::alloc_fragment({64, 64}, T::f32);
      T::copy(X(block, 0), x);
      for (auto [i, j] : T::Parallel(64, 64)) Y(i, j) = x(i, j) + x(j, i);
    }
  });
}

TEST_CASE("advice on a quantized GEMM's tiles works") {
  check_advice("take 256 rows at a time", [](bool follows) {
    const int rows = follows ? 256 : 128;
    const T::Tensor A("A", {rows, 512}, T::f16), W("W", {128, 512}, T::i4), C("C", {rows, 128}, T::f16);
    for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = 256})) {
      const auto a = T::alloc_shared({rows, 64}, T::f16), w = T::alloc_shared({128, 64}, T::i4),
                 c = T::alloc_fragment({rows, 128}, T::f32);
      T::clear(c);
      for (auto k : T::Pipelined(8)) {
        T::copy(A(0, 64 * k), a);
        T::copy(W(0, 64 * k), w);
        T::gemm(a, w, c, {.transpose_b = true});
      }
      T::copy(c, C);
    }
  });
}

TEST_CASE("advice on a copy through a view works") {
  check_gemm_advice("take the view of that",
                    {.load_a = [](G g, K k) { T::copy(T::reinterpret(T::bf16, g.A)(g.block, 0, k), g.a); }});
  const auto from_address = [](int alignment) {
    return AdvisedGemm{.load_a = [=](G g, K k) {
      T::copy(T::tensor_at(T::Scalar("address", T::i64), {64, 1024}, T::f16, {alignment})(0, k), g.a);
    }};
  };
  check_gemm_advice("promise tensor_at an alignment of 16", from_address(0), from_address(16));
}

TEST_CASE("advice on a gather in a role works") {
  enum Way { own_loop, event, channel };
  const auto gathering = [](Way way) {
    return Advised{[=] {
      const T::Tensor X("X", {512, 64}, T::f16), Rows("Rows", {256}, T::i32), Y("Y", {256, 64}, T::f16);
      for ([[maybe_unused]] auto block : T::Kernel(1)) {
        const auto x = T::alloc_shared({64, 64}, T::f16);
        const auto load = [&](K k) { T::copy(X(T::gather(Rows(T::slice(64 * k, 64))), T::all), x); };
        const auto store = [&](K k) { T::copy(x, Y(64 * k, 0)); };
        if (way == own_loop) {
          T::Role("first", {}, [&] {
            for (auto k : T::Pipelined(4)) load(k), store(k);
          });
          T::Role("second", {}, [] {});
        } else if (way == event) {
          const T::Event full("full");
          T::Role("first", {}, [&] { T::wait(full), store(0); });
          T::Role("second", {}, [&] { load(0), T::set(full); });
        } else {
          const T::Channel rows("rows", {x});
          T::Role("first", {}, [&] { T::wait(rows), store(0), T::release(rows); });
          T::Role("second", {}, [&] { T::acquire(rows), load(0), T::commit(rows); });
        }
      }
    }};
  };
  check_advice("gather in a role of its own", gathering(own_loop), gathering(channel));
  check_advice("hand the tile over in a Channel", gathering(event), gathering(channel));
}

TEST_CASE("advice on a load works") {
  const auto with = [](const T::CopyOptions& options) {
    return AdvisedGemm{.load_a = [=](G g, K k) { T::copy(g.A(g.block, 0, k), g.a, options); }};
  };
  check_gemm_advice("leave the copy's tma option on", with({.tma = false}));
  check_gemm_advice("pad with 0, and mask", with({.pad = 1}));
  check_gemm_advice("contiguous rows that each start on 16 bytes", {.depth = 1020});
  check_gemm_advice("start and end the copy's on multiples of 16 bytes", {.target = "sm_80", .depth = 1023},
                    {.target = "sm_80"});
  check_gemm_advice("write the first column as a multiple of 8",
                    {.load_a = [](G g, K k) { T::copy(g.A(g.block, 0, k + 4), g.a); }},
                    {.load_a = [](G g, K k) { T::copy(g.A(g.block, 0, k + 8), g.a); }});
  check_gemm_advice(
      "put the valid count on the source",
      {.load_a = [](G g, K k) { T::copy(g.A(g.block, 0, k), g.a(T::slice(0, 64, {.valid = k}), T::all)); }},
      {.load_a = [](G g, K k) { T::copy(g.A(g.block, T::slice(0, 64, {.valid = k}), T::slice(k, 64)), g.a); }});
  const auto from = [](const T::Extents& shape, DType dtype) {
    return AdvisedGemm{.load_a = [=](G g, K k) {
      const T::Tensor X("X", shape, dtype);
      T::copy(X.rank() == 2 ? X(0, k) : X(0, 0, 0, 0, 0, k), g.a);
    }};
  };
  check_gemm_advice("give the shared tile the tensor's dtype", from({64, 1024}, T::f32), from({64, 1024}, T::f16));
  check_gemm_advice("from 1 to 5 dimensions", from({2, 2, 2, 2, 64, 1024}, T::f16), from({64, 1024}, T::f16));
  const auto along = [](bool rows) {
    return AdvisedGemm{.load_a = [=](G g, K k) {
      const T::Tensor X("X", rows ? T::Extents{4, 64, 1024} : T::Extents{64, 1024, 8}, T::f16);
      T::copy(rows ? X(1, T::all, T::slice(k, 64)) : X(T::all, T::slice(k, 64), 1), g.a);
    }};
  };
  check_gemm_advice("copy rows, or store the tensor transposed", along(false), along(true));
  const auto in_parts = [](int rows) {
    return AdvisedGemm{.load_a = [=](G g, K k) {
      for (int row = 0; row < 64; row += rows)
        T::copy(g.A(g.block, row * row % 61, k), g.a(T::slice(row, rows), T::all));
    }};
  };
  check_gemm_advice("copy whole groups of 8 rows", in_parts(4), in_parts(8));
}

TEST_CASE("advice on prefetching works") {
  check_gemm_advice("use smaller tiles", {.m = 128, .n = 256, .stages = 6}, {.stages = 6});
  check_gemm_advice("put it in a Pipelined loop", {.stages = 0}, {.stages = 1});
  check_gemm_advice("fill all of the tile",
                    {.load_a = [](G g, K k) { T::copy(g.A(g.block, 0, k), g.a(T::slice(0, 32), T::all)); }});
  check_gemm_advice("use the tile only after the copy",
                    {.load_a = [](G g, K k) { T::If(k < 128, [&] { T::copy(g.A(g.block, 0, k), g.a); }); }},
                    {.load_a = [](G g, K k) { T::copy(g.A(g.block, 0, T::min(k / 64, 1) * 64), g.a); }});
  check_gemm_advice("copy A to a shared tile first", {.load_a = [](G g, K k) {
                      for (auto [i, j] : T::Parallel(64, 64)) g.a(i, j) = g.A(g.block, i, T::cast(T::i64, k) + j);
                    }});
  check_gemm_advice("copy A to a shared tile first", {.load_a = [](G g, K k) {
                      for (auto i : T::Parallel(64)) {
                        for (auto j : T::Serial(64)) g.a(i, j) = g.A(g.block, i, k + (i + j) % 64);
                      }
                    }});
  const auto with_second_step = [](bool has_own_tile) {
    return AdvisedGemm{.multiply = [=](G g, K k) {
      const T::Tile second = has_own_tile ? T::alloc_shared({64, 64}, T::f16) : g.a;
      T::gemm(g.a, g.b, g.c), T::copy(g.A(0, 0, 64 * k), second), T::gemm(second, g.b, g.c);
    }};
  };
  check_gemm_advice("give each copy a tile of its own", with_second_step(false), with_second_step(true));
  check_gemm_advice("remove it before timing",
                    {.multiply = [](G g, K k) { T::gemm(g.a, g.b, g.c), T::print("k", k); }});
  const auto keeping_a = [](bool copies) {
    auto kept = std::make_shared<std::optional<T::Tile>>();
    return AdvisedGemm{.prepare =
                           [=](G g) {
                             kept->emplace(copies ? T::alloc_fragment({64, 64}, T::f16) : g.a);
                           },
                       .multiply =
                           [=](G g, K) {
                             T::gemm(g.a, g.b, g.c);
                             if (copies) T::copy(g.a, **kept);
                           },
                       .store = [=](G g) { T::copy(g.c, g.C(g.block, 0, 0)), T::copy(**kept, g.C(g.block, 0, 0)); }};
  };
  check_gemm_advice("copy what is needed there into another tile", keeping_a(false), keeping_a(true));
  const auto indexed = [](bool writes) {
    return AdvisedGemm{.load_a = [=](G g, K k) {
      const T::Tensor Rows("Rows", {2048}, T::i32);
      T::copy(g.A(g.block, Rows(k), k), g.a);
      if (writes) Rows(k + 64) = k;
    }};
  };
  check_gemm_advice("read only tensors that the kernel never writes", indexed(true), indexed(false));
  check_gemm_advice("use fewer threads", {.m = 512, .options = {.threads = 1024}, .stages = 2},
                    {.m = 256, .options = {.threads = 512}, .stages = 2});
  check_gemm_advice("compile for a target with the suffix a",
                    {.target = "sm_120", .m = 192, .n = 256, .k = 32, .options = {.threads = 256}},
                    {.target = "sm_120a", .m = 192, .n = 256, .k = 32, .options = {.threads = 256}});
  check_advice("copy fewer tensors", [](bool follows) {
    const T::Tensor Y("Y", {128}, T::f32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      for (int tensor = 0; tensor < (follows ? 4 : 40); ++tensor) {
        const T::Tensor X("X" + std::to_string(tensor), {512}, T::f32);
        const auto x = T::alloc_shared({128}, T::f32);
        for (auto k : T::Pipelined(4)) T::copy(X(128 * k), x), T::atomic_add(Y, x);
      }
    }
  });
}

TEST_CASE("advice on a store works") {
  const auto twice = [](G g) { T::copy(g.c, g.C(g.block, 0, 0)), T::copy(g.C(g.block, 0, 0), g.a); };
  check_gemm_advice("make this the kernel's only write of C", {.store = twice});
  check_gemm_advice("in elements of at most 4 bytes", {.out = T::f64}, {.out = T::f32});
  // Seven stages of a persistent block leave no room for the panels.
  check_gemm_advice("use fewer stages or smaller tiles", {.m = 128, .n = 128, .options = {.teams = 2}, .stages = 7},
                    {.m = 128, .n = 128, .options = {.teams = 2}, .stages = 6});
  const auto first_rows = [](bool of_source) {
    return AdvisedGemm{.store = [=](G g) {
      const auto all_rows = T::slice(0, 64), some_rows = T::slice(0, 64, {.valid = g.block + 9});
      const auto staged = T::alloc_shared({64, 64}, T::f16);
      T::copy(g.c, staged);
      T::copy(staged(of_source ? some_rows : all_rows, T::all), g.C(g.block, of_source ? all_rows : some_rows, T::all));
    }};
  };
  check_gemm_advice("put the valid count on the target", first_rows(true), first_rows(false));
  const auto add = [](G g) { T::atomic_add(g.C(g.block, 0, 0), g.c); };
  check_gemm_advice("only add to C in this kernel", {.store = [&](G g) { add(g), T::copy(g.C(0, 0, 0), g.a); }},
                    {.store = add});
}

TEST_CASE("advice on clusters and teams works") {
  const T::KernelOptions pair{.cluster = 2}, teams{.teams = 2};
  check_gemm_advice("compile for sm_90a or sm_100a", {.target = "sm_120", .options = pair},
                    {.target = "sm_100a", .options = pair});
  check_gemm_advice("a multiple of 8 rows for each block", {.n = 8, .options = pair, .product = {.transpose_b = true}},
                    {.n = 16, .options = pair, .product = {.transpose_b = true}});
  const auto reduce = [](bool across_cluster) {
    return [=](G g) {
      const auto sums = T::alloc_fragment({64}, T::f32);
      T::reduce_sum(g.c, sums, {.cluster = across_cluster});
      T::copy(sums, g.C(g.block, 0, 0));
    };
  };
  check_gemm_advice("reduce outside them",
                    {.options = pair, .multiply = [&](G g, K) { T::gemm(g.a, g.b, g.c), reduce(true)(g); }},
                    {.options = pair, .store = reduce(true)});
  check_gemm_advice("load the tiles in a Pipelined loop", {.options = teams, .stages = 0}, {.options = teams});
  const T::KernelOptions both{.cluster = 2, .teams = 2};
  check_gemm_advice("keep each reduction to its block", {.options = both, .store = reduce(true)},
                    {.options = both, .store = reduce(false)});
}

TEST_CASE("advice on overlap works") {
  const auto weigh = [](G g, const T::Tile& x) {
    const auto p = T::alloc_fragment(x.shape(), T::f16, "p");
    T::gemm(g.a, g.b, x, {.transpose_b = true, .clear_accum = true});
    for (auto [i, j] : T::Parallel(x.shape()[0], x.shape()[1])) p(i, j) = T::exp2(x(i, j));
    T::gemm(p, g.b, g.c);
  };
  const auto attend = [=](G g, K) { weigh(g, T::alloc_fragment(g.c.shape(), T::f32, "x")); };
  check_gemm_advice("set num_stages to 3", {.stages = 2, .multiply = attend}, {.multiply = attend});
  check_gemm_advice("use smaller tiles",
                    {.m = 384, .n = 128, .k = 128, .options = {.threads = 768}, .multiply = attend},
                    {.multiply = attend});

  const auto add_exponentials = [](G g, const T::Region& half, const char* name) {
    const auto x = T::alloc_fragment({64, 64}, T::f32, name);
    T::gemm(g.a, half, x, {.transpose_b = true, .clear_accum = true});
    for (auto [i, j] : T::Parallel(64, 64)) g.c(i, j) += T::exp2(x(i, j));
  };
  check_gemm_advice("each with its own x", {.multiply = [&](G g, K) { add_exponentials(g, g.b, "x"); }},
                    {.multiply = [&](G g, K) { add_exponentials(g, g.b, "x"), add_exponentials(g, g.a, "y"); }});

  const auto with_loops = [](int count) {
    return AdvisedGemm{.multiply = [=](G g, K) {
      T::gemm(g.a, g.b, g.c);
      for (int loop = 0; loop < count; ++loop) {
        for (auto [i, j] : T::Parallel(64, 64)) g.c(i, j) *= 2;
      }
    }};
  };
  check_gemm_advice("join neighbouring Parallel loops", with_loops(130), with_loops(1));

  const auto guarded = [&](bool encloses_all) {
    return AdvisedGemm{.load_a = [](G, K) {},
                       .multiply =
                           [=](G g, K k) {
                             const auto other = T::alloc_shared({64, 64}, T::f16);
                             T::If(k != 3, [&] {
                               T::copy(g.B(64 * k, 0), other);
                               attend({g.A, g.B, g.C, other, other, g.c, g.block}, k);
                             });
                             if (!encloses_all) g.C(0, 0, 0) = g.b(0, 0);
                           }};
  };
  check_gemm_advice("let one guard enclose the whole body", guarded(false), {.multiply = attend});

  const auto decaying = [](bool is_bounded) {
    return [=] {
      const T::Tensor X("X", {4, 1024}, T::f32), Y("Y", {4}, T::f32);
      for ([[maybe_unused]] auto block : T::Kernel(1)) {
        const auto x = T::alloc_fragment({4, 128}, T::f32), sums = T::alloc_fragment({4}, T::f32);
        T::clear(sums);
        for (auto k : T::Serial(8)) {
          for (auto [i, j] : T::Parallel(4, 128)) x(i, j) = T::exp2(X(i, 128 * k + j));
          for (auto i : T::Parallel(4)) sums(i) *= is_bounded ? T::clamp(X(i, k), 0, 1) : T::Expr(X(i, k));
          T::reduce_sum(x, sums, {.clear = false});
        }
        T::copy(sums, Y);
      }
    };
  };
  check_advice("clamp(factor, 0, 1)", {decaying(false)}, {decaying(true)});
}

/// One block's loop over a tile of X, which has this many columns.
Advised elementwise(int columns, int width, const std::function<void(const T::Tensor&, const T::Tile&)>& body) {
  return {[=] {
    const T::Tensor X("X", {32, columns}, T::f32), Y("Y", {32, width}, T::f32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      const auto y = T::alloc_fragment({32, width}, T::f32, "y");
      body(X, y);
      T::copy(y, Y);
    }
  }};
}

TEST_CASE("advice on accesses and layouts works") {
  const auto from_column = [](int first) { return [=](auto& X, auto& y) { T::copy(X(0, first), y); }; };
  check_advice("start each row on 16 bytes", elementwise(33, 32, from_column(0)), elementwise(36, 32, from_column(0)));
  check_advice("from a multiple of 4", elementwise(64, 32, from_column(1)), elementwise(64, 32, from_column(4)));
  check_advice("by a larger tile", elementwise(64, 4, from_column(0)), elementwise(64, 16, from_column(0)));
  check_advice("first align the rows of X", [](bool follows) {
    const int length = follows ? 1008 : 1001;
    const T::Tensor X("X", {8, length}, T::bf16), W("W", {length}, T::bf16), Sums("Sums", {8}, T::f32);
    for (auto row : T::Kernel(8)) {
      const auto x = T::alloc_fragment({1, length}, T::f32), sum = T::alloc_fragment({1}, T::f32);
      for (auto [i, j] : T::Parallel(1, length)) x(i, j) = X(row + i, j);
      T::reduce_sum(x, sum);
      for (auto [i, j] : T::Parallel(1, length)) X(row + i, j) = x(i, j) / sum(i) * W(j);
      T::copy(sum, Sums(row));
    }
  });

  const auto transposed_in = [](const std::function<T::Tile()>& allocate) {
    return elementwise(32, 32, [=](auto& X, auto& y) {
      const T::Tile x = allocate();
      T::copy(X, x);
      for (auto [i, j] : T::Parallel(32, 32)) y(i, j) = x(i, j) + x(j, i);
    });
  };
  const auto shared_with = [](const MemoryLayout& layout) {
    return [=] {
      const T::Tile tile = T::alloc_shared({32, 32}, T::f32, "x");
      T::annotate_layout(tile, layout);
      return tile;
    };
  };
  const Advised padded = transposed_in(shared_with(MemoryLayout::strided({32, 32}, {33, 1})));
  check_advice("make it a shared tile", transposed_in([] { return T::alloc_fragment({32, 32}, T::f32); }), padded);
  check_advice("pad or swizzle x in units of 4", padded,
               transposed_in(shared_with(MemoryLayout::strided({32, 32}, {36, 1}))));
  check_advice("a swizzle or padded rows", transposed_in(shared_with(MemoryLayout::row_major({32, 32}))), padded);
}

TEST_CASE("advice on the arguments' views works") {
  const FakeNvrtc nvrtc;
  const Function function = Jit("gemm", gemm, Runtime({.cache_dir = ""}))(512);
  const Device device = Device::open("interpreter");
  const Array a = device.empty({256, 512}, T::f16), b = device.empty({512, 256}, T::f16);
  const Array c = device.empty({256, 256}, T::f16);
  const auto with = [&](const TensorView& left) {
    return function.explain("sm_90a", std::vector<Argument>{left, b, c}).text();
  };
  const std::string broadcast = "pass a view that isn't broadcast", strided = "pass contiguous rows";
  CHECK_THAT(with(a.view({256, 512}, {0, 1})), contains(broadcast));
  CHECK_THAT(with(a.view({256, 512}, {1, 256})), contains(strided));
  CHECK_THAT(with(a.view({256, 512}, {512, 1})), !contains(broadcast) && !contains(strided));
}

/// A role that loads tiles for one that multiplies.
struct AdvisedRoles {
  using Fill = std::function<void(const T::Tensor& X, const T::Tile& x, K k)>;
  Fill fill = [](const T::Tensor& X, const T::Tile& x, K k) { T::copy(X(64 * k, 0), x); };
  bool loads_first = false;

  operator Advised() const {
    return {[*this] {
      const T::Tensor X("X", {1024, 64}, T::f16), Y("Y", {512, 64}, T::f32);
      for ([[maybe_unused]] auto block : T::Kernel(1)) {
        const auto x = T::alloc_shared({64, 64}, T::f16, "x");
        const T::Channel tiles("tiles", {x}, {.slots = 2});
        const auto loader = [&] {
          for (auto k : T::Serial(16)) T::acquire(tiles), fill(X, x, k), T::commit(tiles);
        };
        if (loads_first) T::Role("loader", {.threads = 32}, loader);
        T::Role("multiplier", {.threads = 256}, [&] {
          const auto a = T::alloc_shared({512, 64}, T::f16), y = T::alloc_fragment({512, 64}, T::f32);
          T::clear(a), T::clear(y);
          for ([[maybe_unused]] auto k : T::Serial(16)) T::wait(tiles), T::gemm(a, x, y), T::release(tiles);
          T::copy(y, Y);
        });
        if (!loads_first) T::Role("loader", {.threads = 32}, loader);
      }
    }};
  }
};

/// One role copies a tile from X to shared memory, and another takes it from there to Y.
Advised handing_over(bool by_channel, bool both_write) {
  return {[=] {
    const T::Tensor X("X", {64, 64}, T::f16), Y("Y", {65, 64}, T::f16);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      const auto x = T::alloc_shared({64, 64}, T::f16, "x");
      const T::Channel tiles("tiles", by_channel ? std::vector{x} : std::vector<T::Tile>{});
      const T::Event full("full"), done("done");
      T::Role("storer", {}, [&] {
        if (by_channel) T::wait(tiles);
        if (!by_channel) T::wait(full), T::wait(done);
        T::copy(x, Y(0, 0));
        if (by_channel) T::release(tiles), T::wait(done);
      });
      T::Role("loader", {}, [&] {
        if (by_channel) T::acquire(tiles);
        T::copy(X, x);
        by_channel ? T::commit(tiles) : T::set(full);
        if (both_write) Y(64, 0) = 1;
        T::set(done);
      });
    }
  }};
}

TEST_CASE("advice on what roles share works") {
  check_advice("hand the tile over in a Channel", handing_over(false, false), handing_over(true, false));
  check_advice("leave Y to one role", handing_over(true, true), handing_over(true, false));
  check_advice("write it without roles", [](bool follows) {
    const T::Tensor X("X", {256, 64}, T::f16), Y("Y", {2, 256, 64}, T::f16);
    for (auto block : T::Kernel(2, {.cluster = 2})) {
      const auto work = [&, block = block] {
        const auto x = T::alloc_shared({64, 64}, T::f16);
        for (auto k : T::Pipelined(4)) T::copy(X(64 * k, 0), x), T::copy(x, Y(block, 64 * k, 0));
      };
      follows ? work() : T::Role("only", {}, work);
    }
  });
}

TEST_CASE("advice on roles works") {
  const auto check_fill = [](const std::string& words, const AdvisedRoles::Fill& fill) {
    check_advice(words, AdvisedRoles{fill}, AdvisedRoles{});
  };
  CHECK(advice_on(AdvisedRoles{}).empty());
  check_advice("put this role first", AdvisedRoles{.loads_first = true}, AdvisedRoles{});
  check_advice("put it last, after a multiple of 128", AdvisedRoles{.loads_first = true}, AdvisedRoles{});
  check_fill("fill the tile only by copies", [](auto& X, auto& x, K k) { T::copy(X(64 * k, 0), x), x(0, 0) = 1; });
  check_fill("copy from a tensor that the kernel only reads",
             [](auto& X, auto& x, K k) { T::copy(X(64 * k, 0), x), X(0, 0) = 1; });
  check_fill("copy the whole region",
             [](auto& X, auto& x, K k) { T::copy(X(T::slice(64 * k, 64, {.valid = k}), T::all), x); });
  check_fill("copy under the same loops and branches",
             [](auto& X, auto& x, K k) { T::If(k != 3, [&] { T::copy(X(64 * k, 0), x); }); });
  check_fill("compute its position from loop indices", [](auto& X, auto& x, K k) {
    T::copy(X(64 * k, 0), x(T::slice(32 * T::Scalar("half", T::i32), 32), T::all));
  });
}

}  // namespace
}  // namespace tilejit::test
