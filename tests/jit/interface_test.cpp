// Parameter structs, and the Jits that have no source.
#include <tilejit/tilejit.hpp>

#include "jit/warmer.hpp"
#include "support/fake_cuda.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

enum class Paint : std::uint8_t { zeros, ones };
constexpr std::array<std::string_view, 2> names_of(Paint /*any*/) { return {"zeros", "ones"}; }

template <int revision>
struct Painting {
  static constexpr KernelInterface interface {
    "paint", revision
  };

  static void list(auto& self, auto&& parameter) {
    parameter(self.length, "N");
    parameter(self.paint, "paint", Paint::ones);
    parameter(self.threads, "threads", EachOf{32, 64});
  }

  void check(std::string_view kernel) const {
    if (length < 1) throw Error(std::string(kernel) + ": N must be positive.");
  }

  int length;
  Paint paint;
  int threads;
};

template <int revision>
void paint_all(const Painting<revision>& parameters) {
  const lang::Tensor X("X", {parameters.length}, DType::f32);
  for (auto i : lang::Kernel(parameters.length, {.threads = parameters.threads}))
    X(i) = static_cast<int>(parameters.paint);
}

struct Painter {
  std::string bundle_of(const Function& function, const char* name = "a.tjb") const {
    detail::Warmer warmer;
    warmer.warm({function, "sm_90a", ""});
    warmer.write_bundle(folder.path() / name, "");
    return folder.path() / name;
  }

  int threads_of(const Function& function) {
    unsigned threads = 0;
    driver.on_launch = [&](const FakeLaunch& launch, void** /*parameters*/) { threads = launch.threads; };
    function(Device::open("cuda:0").empty({8}, DType::f32));
    return static_cast<int>(threads);
  }

  FakeDriver driver;
  FakeNvrtc nvrtc;
  TemporaryFolder folder;
  Jit source = make_jit<Painting<1>>("paint", paint_all<1>, Runtime({.cache_dir = "", .target = ""}));
  Painting<1> narrow{8, Paint::ones, 32}, wide{8, Paint::ones, 64};
};

}  // namespace

TEST_CASE("a parameter struct's list gives the names, the defaults and the order") {
  const Jit jit = make_jit<Painting<1>>("paint", paint_all<1>);
  CHECK(jit.parameter_names() == std::vector<std::string>{"N", "paint", "threads"});
  const auto source_by_name = [&](const std::vector<NamedParameter>& named) {
    return jit.specialize(named).source("sm_80");
  };
  CHECK(source_by_name({{"N", 8}}) == specialize(jit, Painting<1>{8, Paint::ones, 32}).source("sm_80"));
  CHECK(source_by_name({{"N", 8}, {"paint", "zeros"}}) ==
        jit.specialize(candidate_of(Painting<1>{8, Paint::zeros, 32})).source("sm_80"));
  CHECK(source_by_name({{"N", 8}}) != source_by_name({{"N", 8}, {"paint", "zeros"}}));
  CHECK_THROWS_WITH(source_by_name({{"N", 0}}), "paint: N must be positive.");
}

TEST_CASE_METHOD(Painter, "a Jit without source follows its runtime's bundle") {
  const Runtime runtime({.target = "", .bundle = ""});
  const Jit jit = make_jit_without_source<Painting<1>>("paint", runtime);
  CHECK_THROWS_WITH(specialize(jit, narrow), contains("no bundle") && contains("tilejit warm"));

  runtime.configure({.target = "", .bundle = bundle_of(specialize(source, narrow))});
  CHECK(threads_of(specialize(jit, narrow)) == 32);
  CHECK_THROWS_WITH(specialize(jit, wide), contains("threads is 64 here and 32") && contains("tilejit warm"));
  CHECK_THROWS_WITH(specialize(jit, Painting<1>{}), "paint: N must be positive.");

  runtime.configure({.target = "", .bundle = bundle_of(specialize(source, wide), "b.tjb")});
  CHECK(threads_of(specialize(jit, wide)) == 64);
  CHECK_THROWS_WITH(specialize(jit, narrow), contains("not in the bundle"));
  CHECK(runtime.stats().compiles == 0);
}

TEST_CASE_METHOD(Painter, "a Jit without source needs no fallback for what its bundle has") {
  const Runtime runtime({.target = "", .bundle = bundle_of(specialize(source, narrow))});
  const Jit jit = make_jit_without_source<Painting<1>>("paint", runtime);
  for (int call = 0; call < 2; ++call) CHECK(threads_of(specialize(with_fallback(jit, wide), narrow)) == 32);
  CHECK_THROWS_WITH(specialize(with_fallback(jit, wide), wide), contains("not in the bundle"));
  CHECK(threads_of(specialize(with_fallback(jit, narrow), wide)) == 32);
  wait_for_background();
}

TEST_CASE_METHOD(Painter, "a Jit without source never takes another revision's code") {
  const Runtime runtime({.target = "", .bundle = bundle_of(specialize(source, narrow))});
  CHECK(Bundle(runtime).kernel("paint").interface() == Painting<1>::interface);
  CHECK_THROWS_WITH(specialize(make_jit_without_source<Painting<2>>("paint", runtime), Painting<2>{8, Paint::ones, 32}),
                    contains("revision 1 of paint, but this program calls revision 2") && contains("tilejit warm"));

  const Jit unrevised(
      "paint",
      [](int length, Paint paint, int threads) {
        paint_all<1>({length, paint, threads});
      },
      Runtime({.cache_dir = ""}));
  runtime.configure({.target = "", .bundle = bundle_of(unrevised(8, Paint::ones, 32), "old.tjb")});
  CHECK_THROWS_WITH(specialize(make_jit_without_source<Painting<1>>("paint", runtime), narrow),
                    contains("a kernel with no revision"));
}

TEST_CASE("a launch takes its workspace from the caller's allocator") {
  struct Lender final : WorkspaceAllocator {
    void* allocate(std::size_t bytes) override {
      asked.push_back(bytes);
      return memory;
    }
    void* memory = nullptr;
    std::vector<std::size_t> asked;
  } lender;
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto mark = [] {
    const auto scratch = lang::alloc_global({64}, DType::i32);
    for (auto i : lang::Kernel(64)) scratch(i) = i;
  };
  const PreparedLaunch launch{Jit("mark", mark)().on(device), {}};
  CHECK_THROWS_WITH(launch({}, &lender), contains("the allocator gave 0x0 for a workspace of 256 bytes"));
  const Array memory = device.empty({64}, DType::i32);
  lender.memory = memory.data();
  launch({}, &lender);
  CHECK(memory.download<int>()[63] == 63);
  CHECK(lender.asked == std::vector<std::size_t>{256, 256});
}

TEST_CASE("a view's first dimensions merge where their strides allow") {
  const Array array = Device::open("interpreter").empty({240}, DType::f32);
  const auto merged = [&](const Dims& shape, const Dims& strides, int count) {
    const std::optional<TensorView> view = array.view(shape, strides).merged(count);
    return view ? std::optional(std::pair(view->shape(), view->strides())) : std::nullopt;
  };
  CHECK(merged({2, 3, 8}, {30, 10, 1}, 2) == std::pair<Dims, Dims>{{6, 8}, {10, 1}});
  CHECK(merged({2, 1, 3, 8}, {30, 7, 10, 1}, 3) == std::pair<Dims, Dims>{{6, 8}, {10, 1}});
  CHECK(merged({2, 3, 8}, {0, 0, 1}, 2) == std::pair<Dims, Dims>{{6, 8}, {0, 1}});
  CHECK(merged({8}, {1}, 0) == std::pair<Dims, Dims>{{1, 8}, {8, 1}});
  CHECK(merged({2, 0, 8}, {5, 3, 1}, 2).value().first == Dims{0, 8});
  CHECK_FALSE(merged({2, 3, 8}, {10, 20, 1}, 2));
  CHECK_FALSE(merged({2, 3, 8}, {0, 10, 1}, 2));
  CHECK(merged({65536, 32767, 1}, {0, 0, 1}, 2));
  CHECK_FALSE(merged({65536, 32768, 1}, {0, 0, 1}, 2));
}

}  // namespace tilejit::test
