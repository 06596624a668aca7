#include "compiler/ir/print.hpp"

#include <bit>
#include <map>
#include <set>
#include <tilejit/lang.hpp>

#include "compiler/lang/trace.hpp"
#include "support/test.hpp"

namespace T = tilejit::lang;

namespace tilejit::ir {
namespace {

/// A kernel with every option of the language, in which the choice called `changed` is made the other way.
void kernel_with_choices(const std::string& changed, std::set<std::string>& choices) {
  const auto other = [&](const std::string& choice) { return *choices.insert(choice).first == changed; };
  const auto rows = T::dynamic(other("dynamic") ? "N" : "M");
  const T::Tensor x(
      "x", {rows, other("extent") ? 33 : 32}, other("dtype") ? T::f16 : T::f32,
      {.alignment = other("alignment") ? 16 : 0, .contiguous = other("contiguous"), .exclusive = other("exclusive")});
  const T::Scalar unused("s", other("scalar") ? T::i64 : T::i32);
  T::alloc_global({other("workspace") ? 2 : 1}, T::f32);
  const T::DeviceFunction f("f", other("source") ? "f 1" : "f 2", other("result") ? T::f64 : T::f32, {});

  const T::KernelOptions options{.threads = other("threads") ? 64 : 32,
                                 .order = other("order") ? T::BlockOrder::grouped : T::BlockOrder::automatic};
  for (auto block : other("persistent") ? T::Persistent(2, options) : T::Kernel(other("grid") ? 3 : 2, options)) {
    const auto a = T::alloc_shared({32, 32}, other("tile dtype") ? T::f64 : T::f32, "tile");
    const auto b =
        other("space") ? T::alloc_fragment({32, 32}, T::f32, "tile") : T::alloc_shared({32, 32}, T::f32, "tile");
    const auto c = T::alloc_fragment({32, 32}, T::f32), sums = T::alloc_fragment({32}, T::f32);
    T::annotate_swizzle(a, other("swizzle") ? 64 : 128);
    const int along = other("layout") ? 1 : 0;
    T::annotate_layout(c, {{{32, along, 1}, {options.threads / 32, T::replicated}}, {{32, 1 - along, 1}}});
    for (auto k : T::Pipelined(other("start") ? 1 : 0, 4, {.num_stages = other("stages") ? 3 : 2})) {
      T::copy(x(T::slice(k, 32, {.valid = other("valid") ? 5 : 6}), T::slice(0, 32)), other("which tile") ? a : b,
              {.pad = other("pad") ? -0.0 : 0.0, .tma = other("tma")});
      T::gemm(a, b, c,
              {.transpose_a = other("transpose_a"),
               .transpose_b = other("transpose_b"),
               .clear_accum = other("clear_accum"),
               .policy = other("policy") ? T::WarpPolicy::rows : T::WarpPolicy::columns,
               .tf32 = other("tf32")});
    }
    (other("absolute") ? T::reduce_absmax : T::reduce_max)(
        c, sums, {.dim = other("dim") ? 0 : 1, .clear = other("clear"), .propagate_nan = other("propagate_nan")}, {});
    T::cumsum(c, c, {.dim = other("scan dim") ? 0 : 1, .reverse = other("reverse")});
    const auto report = [&] { T::print(other("label") ? "a" : "b", f()); };
    other("branch") ? T::If(block, report).Else([] {}) : T::If(block, [] {}).Else(report);
  }
}

}  // namespace

TEST_CASE("a program prints as it was written") {
  const Program program = T::trace("add one", [] {
    const auto rows = T::dynamic("M");
    const T::Tensor x("x", {rows, 8}, T::f16, {.alignment = 16});
    for (auto row : T::Kernel(rows, {.threads = 32})) {
      const auto tile = T::alloc_fragment({8}, T::f32);
      T::copy(x(row, T::all), tile);
      for (auto i : T::Parallel(8)) x(row, i) = tile(i) + 1;
    }
  });
  CHECK(to_string(program) == R"(function "add one"
dynamic M
tensor x: f16[M, 8] aligned 16
kernel bx in M threads 32 {
  copy x[bx, 0 +: 8] -> fragment0[0 +: 8]
  parallel i in 8 {
    x[bx, i] = f16((fragment0[i] + 1:f32))
  }
}
  fragment fragment0: f32[8]
)");
}

TEST_CASE("every choice in a program shows in its text") {
  std::set<std::string> choices;
  const auto text_with = [&](const std::string& changed) {
    return to_string(T::trace("test", [&] { kernel_with_choices(changed, choices); }));
  };
  std::map<std::string, std::string> choice_of_text{{text_with("nothing"), "nothing"}};
  REQUIRE(choice_of_text.contains(text_with("nothing")));
  REQUIRE(choices.size() > 30);
  for (const std::string& choice : choices) {
    CHECK(choice_of_text.try_emplace(text_with(choice), choice).first->second == choice);
  }
}

TEST_CASE("constants print differently unless their types and bits are equal") {
  std::set<std::string> texts;
  std::size_t count = 0;
  const auto add = [&](DType dtype, Bits bits) {
    texts.insert(to_string(constant(dtype, bits)));
    ++count;
  };
  for (Bits bits = 0; bits < 256; ++bits) {
    for (const DType dtype : {DType::e4m3, DType::e5m2, DType::u8, DType::i32, DType::f32, DType::f64})
      add(dtype, bits);
    for (const DType dtype : {DType::f16, DType::bf16}) add(dtype, bits * 257);
    add(DType::f32, std::bit_cast<std::uint32_t>(1.0F) + bits);
    add(DType::f32, 0x7f800000 + bits);
    add(DType::f64, std::bit_cast<Bits>(-0.0) + bits);
  }
  CHECK(texts.size() == count);
}

TEST_CASE("a name can't pass for another or for the text around it") {
  const auto sum = [](const std::string& first, const std::string& second) {
    return to_string(ir::apply(Op::add, {ref(make_var(first)), ref(make_var(second))}));
  };
  CHECK(sum("x", "x") == "(x + x#2)");
  CHECK(sum("x", "x#2") == "(x + \"x#2\")");
  CHECK(sum("1", "a\"\n") == R"(("1" + "a\x22\x0a"))");
}

TEST_CASE("a loop with one stage prints as a serial one, but has another cache key") {
  const auto with_stages = [](int stages) {
    return Program{.kernels = {{.body = {{For{make_var("k"), integer(0), integer(4), stages}, {}}}}}};
  };
  CHECK(to_string(with_stages(1)) == to_string(with_stages(0)));
  CHECK(to_key_text(with_stages(1)) != to_key_text(with_stages(0)));
}

TEST_CASE("scheduled statements print for dumps") {
  const Region tile = whole(make_buffer("a", DType::f16, Space::shared, {8}));
  const auto channel = std::make_shared<const ChannelNode>(ChannelNode{.name = "ring"});
  const Block block{{ChannelAcquire{channel, make_var("slot"), 16}, {}},
                    {BulkLoad{{tile, tile, constant(DType::f16, 0)}, channel, integer(0)}, {}},
                    {GemmWait{1, {tile.buffer}}, {}},
                    {Barrier{.proxy_fence = true}, {}}};
  CHECK(to_string(block) == R"(let slot = ring_acquire ring expects 16
bulk_copy a[0 +: 8] -> a[0 +: 8] for ring[0]
gemm_wait 1 retires [a]
barrier proxy_fence
)");
}

}  // namespace tilejit::ir
