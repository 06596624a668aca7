// What an explanation says about single lines.
#include "explained.hpp"

namespace tilejit::test {
namespace {

std::string explained_gemm(int depth, std::string_view target = "sm_90a") {
  const FakeNvrtc nvrtc;
  return Jit("gemm", gemm, Runtime({.cache_dir = ""}))(depth).explain(target).text();
}

TEST_CASE("each line of a GEMM has its instructions") {
  const std::string text = explained_gemm(512);
  CHECK_THAT(about(text, "T::copy(A("), contains("TMA load into a: boxes of 128x64, 128-byte swizzle"));
  CHECK_THAT(about(text, "T::gemm("), contains("wgmma m64n128k16, f16 into f32") && contains("mbarrier"));
  CHECK_THAT(about(text, "T::copy(c,"), contains("stmatrix.x4 on C_panels, 16 bytes a thread; no bank conflicts"));
  CHECK_THAT(text, !contains("refused"));

  const std::string ampere = explained_gemm(512, "sm_80");
  CHECK_THAT(about(ampere, "T::copy(A("), contains("cp.async on a, 16 bytes") && contains("2 iterations ahead"));
  CHECK_THAT(about(ampere, "T::gemm("), contains("mma.sync m16n8k16") && contains("ldmatrix.x4.trans on b") &&
                                            contains("sm_80 has no wgmma") && contains("compile for sm_90a"));
  CHECK_THAT(about(ampere, "T::Pipelined("), contains("bar.sync of 128 threads"));
  CHECK_THAT(about(ampere, "T::copy(c,"), contains("st.global on C, 4 bytes") && contains("2 elements in a row"));
}

TEST_CASE("an operand is transposed by wide accesses without bank conflicts") {
  const auto [dtype, depth, access] = GENERATE(std::tuple(T::e4m3, 128, "8 bytes"), std::tuple(T::f32, 32, "16 bytes"));
  const std::string text = explained(256, [dtype = dtype, depth = depth] {
    const T::Tensor A("A", {128, depth}, dtype), B("B", {depth, 256}, dtype), C("C", {128, 256}, T::f32);
    auto a = T::alloc_shared({128, depth}, dtype, "a"), b = T::alloc_shared({depth, 256}, dtype, "b");
    auto c = T::alloc_fragment({128, 256}, T::f32);
    T::copy(A, a);
    T::copy(B, b);
    T::gemm(a, b, c, {.clear_accum = true, .tf32 = true});
    T::copy(c, C);
  });
  CHECK_THAT(about(text, "T::gemm("),
             contains(fmt::format("ld.shared on b, {} a thread; no bank conflicts", access)) &&
                 contains(fmt::format("st.shared on b_operand, {} a thread; no bank conflicts", access)));
}

TEST_CASE("rows that aren't 16-byte aligned are named as the reason for no TMA") {
  const auto [depth, instruction] =
      GENERATE(std::pair(516, "cp.async on a, 8 bytes"), std::pair(515, "ld.global on A, 2 bytes"));
  const std::string text = explained_gemm(depth);
  CHECK_THAT(about(text, "T::copy(A("), contains(instruction) && contains("TMA") &&
                                            contains("the rows of A aren't contiguous and 16-byte aligned") &&
                                            contains("pad them to a multiple of 8 elements"));
  CHECK_THAT(about(text, "T::copy(B("), contains("TMA load") && !contains("refused"));
}

TEST_CASE("wide accesses behind a test of their address still name the rows' alignment") {
  const int columns = GENERATE(1023, 1024);
  const std::string text = explained(128, [&] {
    const T::Tensor X("X", {2, columns}, T::f16), Y("Y", {2, columns}, T::f16);
    auto x = T::alloc_fragment({1, 1024}, T::f16);
    T::annotate_layout(x, {.threads = {{128, 1, 8}}, .registers = {{8, 1, 1}}});
    T::copy(X(1, 0), x);
    for (auto [i, j] : T::Parallel(1, 1024)) {  // the test stands on this line
      Y(i + 1, j) = x(i, j);
    }
  });
  const std::string line = about(text, GENERATE("T::copy(X(1", "Y(i + 1, j)"));
  if (columns == 1024) {
    CHECK_THAT(line, contains("16 bytes a thread") && !contains("refused"));
  } else {
    CHECK_THAT(line, contains("16 or 2 bytes") && contains("only by threads that find their addresses aligned") &&
                         contains("its rows are aligned to only 2 bytes") && contains("a multiple of 8 elements"));
  }
}

TEST_CASE("a few values beside a large tile get no advice on their width") {
  const std::string text = explained(128, [] {
    const T::Tensor X("X", {2, 4096}, T::f32), Shifts("Shifts", {2}, T::f32), Sums("Sums", {2}, T::f32);
    auto x = T::alloc_fragment({2, 4096}, T::f32), sums = T::alloc_fragment({2}, T::f32);
    auto shifts = T::alloc_shared({2}, T::f32);
    T::copy(Shifts, shifts);
    for (auto [i, j] : T::Parallel(2, 4096)) x(i, j) = X(i, j) + shifts(i);
    T::reduce_sum(x, sums);
    T::copy(sums, Sums);
  });
  CHECK_THAT(about(text, "T::copy(Shifts"), contains("cp.async") && !contains("16 bytes at a time"));
  CHECK_THAT(about(text, "T::copy(sums"), contains("st.global on Sums, 8 bytes") && !contains("refused"));
}

TEST_CASE("a scale for each row gets no advice on its width") {
  const std::string text = explained(128, [] {
    const T::Tensor X("X", {64, 64}, T::f32), Scales("Scales", {64}, T::f32);
    for (auto [i, j] : T::Parallel(64, 64)) X(i, j) *= Scales(i);
  });
  CHECK_THAT(about(text, "*= Scales"), contains("ld.global on Scales, 4 bytes") && !contains("refused"));
}

TEST_CASE("a kernel whose whole tile is too small for wide accesses is told so") {
  const int length = GENERATE(64, 128);
  const std::string text = explained(128, [&] {
    const T::Tensor X("X", {length}, T::f32);
    auto x = T::alloc_fragment({length}, T::f32);
    T::clear(x);
    T::copy(x, X);
  });
  CHECK_THAT(about(text, "T::copy(x"), contains("2 elements in a row") && contains("a larger tile, fewer threads"));
}

TEST_CASE("the arguments decide what is explained") {
  const FakeNvrtc nvrtc;
  const Function function = Jit("gemm", gemm, Runtime({.cache_dir = ""}))(512);
  const Device device = Device::open("interpreter");
  const Array padded = device.empty({256, 516}, T::f16), b = device.empty({512, 256}, T::f16);
  const Array c = device.empty({256, 256}, T::f16);
  const std::vector<Argument> arguments{padded.view({256, 512}, {516, 1}), b, c};
  CHECK_THAT(function.explain("sm_90a", arguments).text(), contains("not TMA: the rows of A aren't"));
  CHECK_THROWS_AS(function.explain("sm_90a", std::span(arguments).first(2)), Error);
  CHECK_THROWS_WITH(function.explain("sm_70"), contains("not a target"));
}

TEST_CASE("a copy outside a pipeline says why it has no TMA, though no remark does") {
  const std::string text = explained(128, [] {
    const T::Tensor X("X", {64, 64}, T::f32), Y("Y", {64, 64}, T::f32);
    auto tile = T::alloc_shared({64, 64}, T::f32, "tile");
    T::copy(X, tile);
    for (auto [i, j] : T::Parallel(64, 64)) Y(i, j) = tile(63 - i, j);
  });
  CHECK_THAT(about(text, "T::copy(X"), contains("only prefetched copies do") && contains("Pipelined loop"));
  CHECK_THAT(about(text, "Y(i, j)"), contains("bar.sync of 128 threads, to order their uses of tile") &&
                                         contains("st.global on Y, 16 bytes a thread"));
}

TEST_CASE("staging, reductions and multiply-adds are explained") {
  const std::string text = explained(128, [] {
    const T::Tensor X("X", {32, 32}, T::f32), Y("Y", {32}, T::f32);
    auto x = T::alloc_fragment({32, 32}, T::f32, "x"), y = T::alloc_fragment({32, 32}, T::f32, "y");
    auto sums = T::alloc_fragment({32}, T::f32, "sums");
    T::copy(X, x);
    for (auto [i, j] : T::Parallel(32, 32)) y(i, j) = x(i, j) + x(j, i);
    T::gemm(x, x, y);
    T::reduce_sum(y, sums, {.dim = 0});
    T::copy(sums, Y);
  });
  CHECK_THAT(about(text, "x(j, i)"), contains("staging  x passes through shared memory") && contains("x_staged"));
  CHECK_THAT(about(text, "T::gemm("), contains("plain multiply-adds") && contains("with the tf32 option"));
  CHECK_THAT(about(text, "T::reduce_sum("), contains("by 2 shuffles for each result, then 4 parts meet in y_parts"));
}

/// One warp reads an element for each lane from a 32 x 32 tile of words.
std::string reading(const MemoryLayout& layout, const std::function<T::Expr(const T::Tile&, const T::Expr&)>& read) {
  const std::string text = explained(32, [&] {
    const T::Tensor Y("Y", {32}, T::i32);
    auto tile = T::alloc_shared({32, 32}, T::i32, "tile");
    T::annotate_layout(tile, layout);
    T::clear(tile);
    auto y = T::alloc_fragment({32}, T::i32);
    T::annotate_layout(y, {.threads = {{32, 0, 1}}});
    for (auto lane : T::Parallel(32)) y(lane) = read(tile, lane);
    T::copy(y, Y);
  });
  return about(text, "y(lane)");
}

TEST_CASE("bank conflicts follow the annotated layout, and say how sure they are") {
  const MemoryLayout plain = MemoryLayout::row_major({32, 32});
  const auto column = [](const T::Tile& tile, const T::Expr& lane) -> T::Expr { return tile(lane, 3); };
  CHECK_THAT(reading(plain, column), contains("has 32-way bank conflicts: 32 wavefronts a block, 1 at best"));
  CHECK_THAT(reading(MemoryLayout::strided({32, 32}, {34, 1}), column), contains("2-way bank conflicts: 2 wavefronts"));
  CHECK_THAT(reading(plain.swizzled({5, 0, 5}), column), contains("no bank conflicts: 1 wavefront a block"));

  const auto some_lanes = [](const T::Tile& tile, const T::Expr& lane) {
    return T::select(lane < 5, tile(lane, 3), 0);
  };
  CHECK_THAT(reading(plain, some_lanes), contains("5-way bank conflicts: 5 wavefronts"));
  const auto any_column = [](const T::Tile& tile, const T::Expr& lane) -> T::Expr {
    return tile(lane, T::Scalar("n", T::i32));
  };
  CHECK_THAT(reading(plain, any_column), contains("32-way bank conflicts in the cases sampled"));
  const auto gather = [](const T::Tile& tile, const T::Expr& lane) -> T::Expr {
    return tile(T::Tensor("Rows", {32}, T::i32)(lane), 0);
  };
  CHECK_THAT(reading(plain, gather), contains("bank conflicts depend on the data"));
}

TEST_CASE("bank conflicts are predicted on a tile that TMA fills") {
  const std::string text = explained(128, [] {
    const T::Tensor X("X", {512, 32}, T::f32), Y("Y", {128}, T::f32);
    const auto x = T::alloc_shared({128, 32}, T::f32, "x"), sums = T::alloc_fragment({128}, T::f32);
    T::annotate_swizzle(x, 0);
    T::annotate_layout(sums, {.threads = {{128, 0, 1}}});
    T::clear(sums);
    for (auto k : T::Pipelined(4)) {
      T::copy(X(128 * k, 0), x);
      for (auto i : T::Parallel(128)) sums(i) += x(i, 3);
    }
    T::copy(sums, Y);
  });
  CHECK_THAT(about(text, "T::copy(X(128"), contains("TMA load"));
  CHECK_THAT(about(text, "sums(i) +="), contains("32-way bank conflicts"));
}

TEST_CASE("an annotated layout keeps TMA and wgmma if they know it, and otherwise says that it is the reason") {
  const auto with = [](const MemoryLayout& layout) {
    return explained(128, [&] {
      const T::Tensor X("X", {256, 64}, T::f16), Y("Y", {64, 64}, T::f32);
      auto x = T::alloc_shared({64, 64}, T::f16, "x");
      auto y = T::alloc_fragment({64, 64}, T::f32, "y");
      T::annotate_layout(x, layout);
      T::annotate_layout(y, TiledMma::atom("m64n64k16").c());
      T::clear(y);
      for (auto k : T::Pipelined(4, {.num_stages = 2})) {
        T::copy(X(k * 64, 0), x);
        T::gemm(x, x, y);
      }
      T::copy(y, Y);
    });
  };
  const MemoryLayout fractal = MemoryLayout::row_major({16, 16});
  CHECK_THAT(with(tile_to_shape(MemoryLayout::swizzle_atom(64, T::f16), {64, 64})),
             contains("boxes of 64x32, 64-byte swizzle") && !contains("refused") && !contains("staging"));
  CHECK_THAT(with(tile_to_shape(fractal, {64, 64})),
             contains("boxes of 64x16, no swizzle") && contains("x is copied first: wgmma can't read the layout"));
  CHECK_THAT(with(tile_to_shape(fractal, {64, 64}, {1, 0})),
             contains("TMA doesn't know the layout that x is annotated with") &&
                 contains("x: 64x64 f16, ((16,4),(16,4)):((16,1024),(1,256)), 2 slots"));
}

TEST_CASE("a layout that doesn't suit its tile is refused") {
  const auto annotating = [](bool shared, const auto& layout) {
    explained(128, [&] {
      T::annotate_layout(shared ? T::alloc_shared({16, 8}, T::f16) : T::alloc_fragment({16, 8}, T::f16), layout);
    });
  };
  const ThreadLayout one_warp = TiledMma::atom("m16n8k16").c();
  CHECK_THROWS_WITH(annotating(false, one_warp), contains("count 32 threads, but the kernel has 128"));
  CHECK_THROWS_WITH(annotating(false, TiledMma::atom("m64n8k16").c()), contains("the layout is 64x8"));
  CHECK_THROWS_WITH(annotating(true, one_warp), contains("wrong kind of tile"));
  CHECK_THROWS_WITH(annotating(false, MemoryLayout::row_major({16, 8})), contains("wrong kind of tile"));
  CHECK_THROWS_WITH(annotating(true, MemoryLayout::row_major({8, 16})), contains("the layout is 8x16"));
  CHECK_THROWS_WITH(annotating(true, MemoryLayout::strided({16, 8}, {4, 1})),
                    contains("elements (0, 4) and (1, 0) both lie at offset 4"));
}

}  // namespace
}  // namespace tilejit::test
