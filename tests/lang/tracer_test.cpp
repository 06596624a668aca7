// Scopes, declarations and limits.
#include <future>
#include <optional>

#include "compiler/ir/print.hpp"
#include "compiler/lang/limits.hpp"
#include "compiler/lang/trace.hpp"
#include "lang/tracing.hpp"

namespace tilejit::test {
namespace {

const std::string carry_it_out =
    " which has ended. Carry a value out in a tile, a tensor or an alloc_var that is declared outside it.";
const std::string left_early =
    " was left early, by break, return or an exception. Its body is traced once, so it must run to its end. Skip work "
    "on the GPU with If.";

void scale(int factor) {
  const T::Tensor x("x", {64}, T::i32);
  for (auto block : T::Kernel(2)) {
    for (auto i : T::Parallel(32)) x(32 * block + i) *= factor;
  }
}

std::string text_of_scale(int factor) {
  return ir::to_string(T::trace("scale", [=] { scale(factor); }));
}

void nest(int depth) {
  if (depth == 0) return;
  for (auto k : T::Serial(2)) nest(depth - 1);
}

}  // namespace

TEST_CASE("an error gives the line of the mistake") {
  int line = 0;
  const auto message = [](const Body& body) {
    try {
      T::trace("test", in_kernel(body));
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  const auto a = [] { return T::alloc_shared({4, 4}, T::f32); };
  const std::vector<Body> mistakes{
      [&] { line = __LINE__, a()(0, 4) = 1; },
      [&] { line = __LINE__, a()(T::all, 0.5); },
      [&] { line = __LINE__, a()(0, 0) % 2; },
      [&] { line = __LINE__, T::copy(a(), a()(0, T::all)); },
      [&] { line = __LINE__, T::alloc_var(T::u8) = 256; },
      [&] { line = __LINE__, T::print("", 0, a()(4, 0)); },
      [&] { line = __LINE__, (void)T::Parallel(4, 0); },
  };
  for (const Body& mistake : mistakes) {
    const std::string text = message(mistake);
    CHECK(text.substr(0, text.find(' ')) == "tracer_test.cpp:" + std::to_string(line) + ":");
  }
}

TEST_CASE("nothing outlives its scope") {
  const auto escape = [](const std::function<T::Expr(const T::Tile&, const T::Expr&)>& make) {
    return kernel_error_of([&] {
      const T::Tile a = T::alloc_shared({4}, T::i32, "a");
      std::optional<T::Expr> kept;
      for (auto k : T::Serial(4)) kept.emplace(make(a, k));
      a(0) = *kept;
    });
  };
  CHECK(escape([](auto&, auto& k) { return k + 1; }) == "k belongs to the Serial at HERE," + carry_it_out);
  CHECK(escape([](auto& a, auto&) { return a(0) + 1; }) ==
        "the value read from a at HERE belongs to the Serial at HERE," + carry_it_out);
  CHECK(escape([](auto& a, auto&) { return T::atomic_add(a(0), 1); }) ==
        "previous belongs to the Serial at HERE," + carry_it_out);
  CHECK(error_of([] {
          std::optional<T::Tile> kept;
          for (auto block : T::Kernel(1)) kept.emplace(T::alloc_shared({4}, T::i32));
          for (auto block : T::Kernel(1)) T::clear(*kept);
        }) == "shared0 belongs to the Kernel at HERE," + carry_it_out);
}

TEST_CASE("nothing outlives its trace") {
  std::optional<T::Tensor> kept;
  T::trace("first", [&] { kept.emplace(T::Tensor("x", {4}, T::i32)); });
  CHECK(kernel_error_of([&] { (*kept)(0) = 1; }) ==
        "x comes from another trace. Declare it anew each time that the function runs; it can't be static.");
  CHECK_THROWS_WITH(scale(2), contains("the kernel language works only while a Jit traces the function"));
}

TEST_CASE("a traced body can't be left early") {
  CHECK(kernel_error_of([] {
          for (auto k : T::Pipelined(4)) break;
        }) == "this Pipelined" + left_early);
  CHECK(error_of([] {
          for (auto block : T::Kernel(1)) return;
        }) == "this Kernel" + left_early);
  CHECK(kernel_error_of([] {
          CHECK_THROWS_WITH(T::If(1, [] { throw Error("mine"); }), "mine");
          T::print("afterwards");
        }) == "this If" + left_early);
}

TEST_CASE("statements stand only where they can run") {
  const auto in_parallel = [](const Body& body) {
    return kernel_error_of([&] {
      for (auto i : T::Parallel(4)) T::If(i > 0, body);
    });
  };
  CHECK(
      in_parallel([] { T::alloc_fragment({4}, T::f32); }) ==
      "alloc_fragment takes the whole block, so it can't stand inside the Parallel at HERE. Move it out of that loop.");
  CHECK(in_parallel([] { T::clear(T::Tensor("x", {4}, T::f32)); }) ==
        "clear takes the whole block, so it can't stand inside the Parallel at HERE. Move it out of that loop.");
  CHECK(in_parallel([] { T::Parallel(4).begin(); }) ==
        "Parallel can't stand inside the Parallel at HERE. Write Parallel(m, n), or make this one Serial.");
  CHECK(error_of([] {
          for (auto block : T::Kernel(1)) T::Persistent(1).begin();
        }) == "a Persistent can't stand inside the Kernel at HERE. Put it after that one, or use Serial or Parallel.");
  CHECK(error_of([] { T::Tensor("x", {4}, T::f32)(0); }) ==
        "an access to x runs on the GPU, so it must stand inside a Kernel loop.");
  CHECK(error_of([] { T::Serial(4).begin(); }) == "Serial runs on the GPU, so it must stand inside a Kernel loop.");
  CHECK(kernel_error_of([] {
          T::If branch(1, [] {});
          T::print("between");
          std::move(branch).Else([] {});
        }) == "Else must follow its If directly, and once: If(condition, ...).Else(...).");
}

TEST_CASE("declarations are checked") {
  CHECK(error_of([] { T::Kernel(1, {.threads = 100}).begin(); }) ==
        "Kernel: threads is 100, but it must be a multiple of 32 from 32 to 1024.");
  CHECK(error_of([] { T::Kernel(1, T::cast(T::i32, T::Scalar("s", T::f32))).begin(); }) ==
        "grid extent 1 must be known at launch, but it is i32(s). Compute it from C++ integers, dynamic extents and "
        "integer Scalars, without floats or u64.");
  CHECK(
      error_of([] { T::Tensor("x", {2 * T::dynamic("M")}, T::f32); }) ==
      "no Tensor has dynamic(\"M\") alone as an extent, so a launch can't find its value. Use it as one, or pass it as "
      "a Scalar.");
  CHECK(error_of([] { T::Tensor("x", {4, -1}, T::f32); }) == "extent 1 of x is -1, but it can't be negative.");
  CHECK(error_of([] { T::Tensor("x", {}, T::f32); }) == "x has no extents. For one element, give it the shape {1}.");
  CHECK(error_of([] { T::Tensor("x", {4}, T::f32, {.alignment = 24}); }) ==
        "the alignment of x is 24, but it must be a power of two from 4 to 256 bytes.");
  CHECK(kernel_error_of([] {
          T::alloc_shared({4, 0}, T::f32);
        }) == "extent 1 of alloc_shared is 0, but it must be from 1 to 1048576.");
  CHECK(kernel_error_of([] { (void)T::Pipelined(4, {.num_stages = -1}); }) ==
        "Pipelined: num_stages is -1, but it can't be negative.");
}

TEST_CASE("past a limit the refusal is clear") {
  const auto forever = [](const std::function<void(int)>& step) {
    return kernel_error_of([&] {
      for (int n = 0; n <= T::max_statements; ++n) step(n);
    });
  };
  CHECK(forever([](int n) { T::print("", n); }) ==
        "the function has more than 100000 statements. A C++ for is unrolled while tracing; use Serial instead.");
  CHECK(forever([](int) { T::alloc_var(T::i32); }) ==
        "the function has more than 10000 tiles and variables. Declare them outside C++ loops.");
  CHECK(forever([](int) { T::Scalar("s", T::i32); }) ==
        "the function has more than 64 tensors, scalars and workspaces. Merge some, or split the function.");
  CHECK(forever([](int n) { T::dynamic(std::to_string(n)); }) ==
        "the function has more than 32 dynamic extents. Make some of them C++ parameters.");
  CHECK(kernel_error_of([] { nest(T::max_nesting - 1); }) == "no error");
  CHECK(kernel_error_of([] { nest(T::max_nesting); }) == "loops and branches nest more than 64 deep. Flatten them.");
  CHECK(error_of([] { T::Tensor("x", std::vector<int>(9, 1), T::f32); }) ==
        "x has 9 dimensions, and the limit is 8. Merge some.");
  CHECK(kernel_error_of([] {
          T::alloc_fragment({1024, 1025}, T::u8);
        }) ==
        "alloc_fragment is 1024x1025, and the limit is 1048576 elements. Work on smaller tiles in a Serial loop.");
  CHECK(error_of([] {
          std::optional<T::Expr> extent(T::dynamic("M"));
          for (int n = 0; n < 64; ++n) extent.emplace(*extent + *extent);
        }) == "this expression has more than 4096 operations and operands. Compute it inside the Kernel.");
}

TEST_CASE("an endless chain of operations is refused early") {
  int links = 0;
  const auto chain = [&](const T::Expr& first) {
    std::optional<T::Expr> value(first);
    for (links = 0; links < 10'000'000; ++links) value.emplace(*value + 1.F);
  };
  CHECK_THAT(kernel_error_of([&] { chain(T::Scalar("s", T::f32)); }), contains("more than 2000000 operations"));
  CHECK(links < 1'100'000);
  CHECK_THROWS_WITH(chain(0.F), contains("more than 4096 operations"));
}

TEST_CASE("traces don't disturb one another") {
  const std::string twice = text_of_scale(2), thrice = text_of_scale(3);
  REQUIRE(twice != thrice);
  const ir::Program outer = T::trace("scale", [&] {
    CHECK(text_of_scale(3) == thrice);
    CHECK(std::async(std::launch::async, text_of_scale, 3).get() == thrice);
    CHECK(kernel_error_of([] { T::infinity(T::i32); }) != "no error");
    scale(2);
  });
  CHECK(ir::to_string(outer) == twice);
}

}  // namespace tilejit::test
