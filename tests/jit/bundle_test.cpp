// Recording, bundling and sealing, with a fake driver and a fake NVRTC.
#include <fstream>
#include <limits>

#include "jit/allocation_count.hpp"
#include "jit/kernels.hpp"
#include "jit/warmer.hpp"
#include "runtime/cache/files.hpp"
#include "support/fake_cuda.hpp"
#include "support/other_user.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
namespace fs = std::filesystem;
using enum DType;

struct Deployment {
  Deployment() {
    driver.on_launch = [this](const FakeLaunch& launch, void** /*parameters*/) {
      last_threads = static_cast<int>(launch.threads);
      driver.clock_us += 1000.0 / last_threads;
    };
  }

  Jit fill_in(const Runtime& runtime, int value = 1) const {
    const auto kernel = [value](int N, DType dtype, int threads) {
      T::Tensor X("X", {N}, dtype);
      for (auto i : T::Kernel(N, {.threads = threads})) X(i) = value;
    };
    return {"fill", kernel, {"N", {"dtype", f32}, {"threads", 32}}, runtime};
  }

  void make_bundle(const std::vector<int>& lengths, const char* variant = "", const char* target = "sm_90a") const {
    const Jit jit = fill_in(Runtime({.cache_dir = cache}));
    detail::Warmer warmer;
    for (const int length : lengths) warmer.warm({jit(length, f32, 32), target, variant});
    warmer.write_bundle(path, "the manifest");
  }

  Runtime sealed() const { return Runtime({.cache_dir = cache, .target = "", .bundle = path, .sealed = true}); }
  TensorView first(int count, int offset = 0) const { return x.view({count}, {1}, offset); }

  std::vector<std::string> recorded() const {
    std::vector<std::string> lines;
    std::ifstream file(recording);
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    return lines;
  }

  FakeDriver driver;
  FakeNvrtc nvrtc;
  TemporaryFolder folder;
  std::string cache = folder.path() / "cache", path = folder.path() / "a.bundle", recording = folder.path() / "seen";
  Device device = Device::open("cuda:0");
  Array x = device.empty({1024}, f32);
  int last_threads = 0;
};

TEST_CASE_METHOD(Deployment, "a recording spells each kind of parameter exactly, and the variant") {
  const auto kernel = [](const std::string&, float, double, double, bool, std::uint64_t, DType) { affine(2); };
  const Jit jit("a\"b", kernel, Runtime({.cache_dir = "", .target = "", .record = recording}));
  const Function function = jit("x\\\n", 1e-5F, -0.0, -std::numeric_limits<double>::infinity(), true, UINT64_MAX, bf16);
  function(first(8, 1), first(8, 1), 0);
  CHECK(
      recorded() ==
      std::vector<std::string>{
          R"({"version": 1, "targets": ["sm_90a"], "kernels": [{"name": "a\"b", "params": ["x\\\u000a", )"
          R"(9.999999747378752e-06, -0.0, "-inf", true, 18446744073709551615, "bf16"], "variant": "4,4+same0,16"}]})"});
}

TEST_CASE_METHOD(Deployment, "processes record each kernel once, and compile it once") {
  nvrtc.delay = std::chrono::milliseconds(30);
  const auto compiles = folder.path() / "compiles";
  const ScopedVariable variable("TILEJIT_RECORD", recording.c_str());
  std::vector<pid_t> ranks;
  for (int rank = 0; rank < 8; ++rank) {
    ranks.push_back(start_child([&] {
      const Jit jit = fill_in(Runtime({.cache_dir = cache}));
      for (int step = 0; step < 5; ++step) jit(1 + (step + rank / 4) % 5, f32, 32).compile("sm_80");
      std::ofstream(compiles, std::ios::app) << std::string(nvrtc.started, 'x');
      return true;
    }));
  }
  for (const pid_t rank : ranks) CHECK(succeeded(rank));
  CHECK(fs::file_size(compiles) == 5);
  CHECK(std::distance(fs::directory_iterator(cache), {}) == 5);
  REQUIRE(recorded().size() == 5);
  CHECK_THAT(recorded()[0], contains(R"(, "dtype": "f32", "threads": 32}, "variant": "16"}]})"));
}

TEST_CASE_METHOD(Deployment, "a recording leaves out what doesn't compile, and one that can't be written only warns") {
  nvrtc.failures = 1;
  CHECK_THROWS(fill_in(Runtime({.cache_dir = "", .record = recording}))(8, f32, 32)(first(8)));
  CHECK(recorded().empty());
  const LogCapture log;
  const Jit jit = fill_in(Runtime({.cache_dir = "", .record = folder.path()}));
  for (const int length : {8, 9}) jit(length, f32, 32)(first(length));
  CHECK(driver.launches == 2);
  REQUIRE(log.warnings.size() == 1);
  CHECK_THAT(log.warnings[0], contains("can't record to"));
}

TEST_CASE_METHOD(Deployment, "a recording is added to manifests, and to no other file") {
  const auto record_to = [&](const std::string& bytes) {
    cache::publish_file(recording, bytes);
    fill_in(Runtime({.cache_dir = "", .record = recording}))(8, f32, 32)(first(8));
  };
  make_bundle({8});
  for (const std::string& other : {cache::read_file(path).value(), std::string(R"({"hidden_size": 4096})"),
                                   std::string("#pragma once\n"), std::string(R"({"metadata": {"kernels": []}})"),
                                   std::string("// \"kernels\"\nint main() {}"), std::string("{\0\"\0", 4)}) {
    CHECK_THROWS_WITH(record_to(other), contains("can't record to '" + recording + "': that file is not a recording"));
    CHECK(cache::read_file(recording) == other);
  }
  for (const char* manifests : {"", R"({"version": 1, "tar)", "\xef\xbb\xbf/* */ // old\r\n[{\"kernels\": []}]"}) {
    record_to(manifests);
    CHECK(recorded().back().starts_with(R"({"version": 1, )"));
  }

  const LogCapture log;
  const Jit jit = fill_in(Runtime({.cache_dir = "", .record = recording}));
  jit(8, f32, 32)(first(8));
  fs::copy_file(path, recording, fs::copy_options::overwrite_existing);
  jit(9, f32, 32)(first(9));
  CHECK(cache::read_file(recording) == cache::read_file(path));
  CHECK(log.warnings.size() == 1);
}

TEST_CASE_METHOD(Deployment, "a sealed runtime names the permission that keeps it from a warm cache") {
  make_bundle({8});
  fs::permissions(folder.path(), fs::perms::all);
  fs::permissions(cache, fs::perms::none);
  CHECK(succeeds_unprivileged([&] {
    const LogCapture log;
    try {
      fill_in(Runtime({.cache_dir = cache, .target = "", .sealed = true}))(8, f32, 32)(first(8));
    } catch (const Error& error) {
      return std::string_view(error.what()).ends_with(".tjk can't be read: Permission denied.");
    }
    return false;
  }));
  fs::permissions(cache, fs::perms::owner_all);
}

TEST_CASE_METHOD(Deployment, "a moved bundle serves a sealed runtime, which touches neither NVRTC nor the disk") {
  make_bundle({8, 16, 8});
  fs::remove_all(cache);
  const std::string moved = folder.path() / "moved";
  fs::rename(path, moved);
  const ScopedVariable bundle("TILEJIT_BUNDLE", moved.c_str()), seal("TILEJIT_SEALED", "1");
  const Runtime runtime({.cache_dir = cache, .target = ""});
  CHECK(Bundle(runtime).preload(device) == 2);
  fs::remove(moved);
  const Jit jit = fill_in(runtime);
  for (const int length : {8, 16}) jit(length, f32, 32).tuned()(first(length));
  CHECK(driver.launches == 2);
  CHECK(driver.libraries_loaded == 2);
  CHECK(nvrtc.started == 2);
  CHECK(runtime.stats().bundle_hits == 2);
  CHECK(runtime.stats().lower_time.count() == 0);
  CHECK(fs::is_empty(folder.path()));
}

TEST_CASE_METHOD(Deployment, "a sealed miss names what differs from the nearest entry, and is recorded") {
  make_bundle({8, 512});
  const Runtime runtime({.cache_dir = cache, .target = "", .bundle = path, .sealed = true, .record = recording});
  const Jit jit = fill_in(runtime);
  fill_in(Runtime({.cache_dir = cache}))(600, f32, 32).compile("sm_90a");  // The disk cache doesn't count.
  CHECK_THROWS_WITH(jit(600, f32, 32)(first(600)),
                    contains("fill(N=600, dtype=f32, threads=32) is not in the bundle '" + path) &&
                        contains(": parameter N is 600 here and 512 in the nearest entry."));
  CHECK_THAT(recorded().at(0), contains(R"("N": 600)"));
  CHECK_THROWS_WITH(jit(8, f32, 64)(first(8)), contains(": parameter threads is 64 here and 32 in the nearest entry."));
  CHECK_THROWS_WITH(jit(8, f32, 32)(first(8, 1)), contains("argument X has the variant 4 here and 16 in the nearest"));
  CHECK_THROWS_WITH(jit(8, f32, 32).compile("sm_80"), contains("the target is sm_80 here and sm_90a there"));
  CHECK_THROWS_WITH(Jit("other", increment, runtime)()(first(128)), contains("its kernels are: fill."));
  const Array on_cpu = Device::open("sim:sm_90a").empty({9}, f32);
  CHECK_THROWS_WITH(jit(9, f32, 32)(on_cpu), contains("parameter N is 9 here and 8"));
  CHECK(driver.launches == 0);
  CHECK(runtime.stats().compiles == 0);
}

TEST_CASE_METHOD(Deployment, "without a bundle, a sealed runtime has the disk cache and no more") {
  make_bundle({8});
  const Jit jit = fill_in(Runtime({.cache_dir = cache, .target = "", .sealed = true}));
  jit(8, f32, 32)(first(8));
  CHECK_THROWS_WITH(jit(9, f32, 32)(first(9)), contains("a sealed runtime doesn't compile"));
  CHECK(nvrtc.started == 1);
  const ScopedVariable seal("TILEJIT_SEALED", path.c_str());
  CHECK_THROWS_WITH(fill_in(Runtime())(8, f32, 32)(first(8)), contains("set it to 1 or 0"));
}

TEST_CASE_METHOD(Deployment, "slower code that is still right stands in only where nothing can be compiled") {
  make_bundle({8}, "8+unmappable", "sm_90");
  const Function function = fill_in(sealed())(8, f32, 32);
  function(first(8));
  function(first(8, 2));
  CHECK_THROWS_WITH(function(first(8, 1)), contains("argument X"));
  CHECK_THROWS_WITH(function(x.view({8}, {2})), contains("argument X has the variant 0 here"));
  CHECK(nvrtc.started == 1);
  fill_in(Runtime({.cache_dir = "", .target = "", .bundle = path}))(8, f32, 32)(first(8));
  CHECK(nvrtc.started == 2);
}

TEST_CASE_METHOD(Deployment, "code with an option stands in only where the target has its features") {
  make_bundle({8}, "", "sm_90+tma");
  fill_in(sealed())(8, f32, 32)(first(8));
  const Runtime without_tma({.cache_dir = "", .target = "sm_90", .bundle = path, .sealed = true});
  CHECK_THROWS_WITH(fill_in(without_tma)(8, f32, 32)(first(8)), contains("sm_90 here and sm_90+tma there"));
}

TEST_CASE_METHOD(Deployment, "a kernel that has been edited never gets the bundle's code") {
  make_bundle({8});
  CHECK_THROWS_WITH(fill_in(sealed(), 2)(8, f32, 32)(first(8)), contains("has been edited since the bundle"));
  const LogCapture log;
  const Runtime open({.cache_dir = "", .target = "", .bundle = path});
  fill_in(open, 2)(8, f32, 32)(first(8));
  CHECK(std::tuple(open.stats().compiles, open.stats().bundle_hits, log.warnings.size()) == std::tuple(1, 0, 1));

  cache::BundleContents contents = cache::decode_bundle(*cache::read_file(path));
  contents.release = "0.0.1";
  cache::publish_file(path, cache::encode_bundle(contents));
  CHECK_THROWS_WITH(fill_in(sealed(), 2)(8, f32, 32)(first(8)), contains("traces it differently from 0.0.1"));
  fill_in(sealed())(8, f32, 32)(first(8));
}

TEST_CASE_METHOD(Deployment, "a bundle's kernels are listed and launched without their source") {
  make_bundle({8});
  const Bundle bundle(path);
  CHECK(bundle.manifest() == "the manifest");
  const std::vector<BundleEntry> entries = bundle.entries();
  REQUIRE(entries.size() == 1);
  CHECK(std::tie(entries[0].kernel, entries[0].target, entries[0].variant) == std::tuple("fill", "sm_90a", "16"));
  bundle.kernel("fill").specialize(entries[0].parameters)(first(8));
  bundle.kernel("fill").specialize(std::vector<NamedParameter>{{"N", 8.0}})(first(8));
  CHECK(bundle.kernel("fill")(8, "f32", 32).on(device).apply().at(0).shape() == Dims{8});
  const long before = allocation_count();
  bundle.kernel("fill")(8.0, f32, 32);
  const long once_known = allocation_count();
  bundle.kernel("fill")(8.0, f32, 32)(first(8));
  CHECK((allocation_count() == once_known && once_known > before));
  CHECK(driver.launches == 4);

  const Function function = bundle.kernel("fill")(8, f32, 32);
  CHECK_THROWS_WITH(function(first(9)), contains("argument X has shape [9], but must have [8]"));
  CHECK_THROWS_WITH(function.source("sm_90a"), contains("without its source"));
  CHECK_THROWS_WITH(bundle.kernel("fill")(9, f32, 32), contains("parameter N is 9 here and 8"));
  CHECK_THROWS_WITH(bundle.kernel("fil"), contains("has no kernel 'fil'; its kernels are: fill."));
  CHECK_THROWS_WITH(bundle.preload(Device::open("cuda:2")), contains("add sm_80 to the manifest's targets"));

  Runtime::global().configure({.bundle = path});
  CHECK(find_kernel("fill").parameter_names() == std::vector<std::string>{"N", "dtype", "threads"});
  Runtime::global().configure({});
  CHECK_THROWS_WITH(Bundle(), contains("has no bundle"));
}

TEST_CASE_METHOD(Deployment, "tuning results and their code travel in the bundle") {
  const std::vector<Candidate> candidates{{8, f32, 32}, {8, f32, 64}};
  REQUIRE(tune(fill_in(Runtime({.cache_dir = cache, .target = ""})), candidates, {first(8)}).winner == 1);
  fill_in(Runtime({.cache_dir = cache, .target = "", .record = recording}))(8, f32, 32).tuned()(first(8));
  CHECK(recorded().size() == 2);  // The winner, and the reference that didn't run.
  make_bundle({8});
  fs::remove_all(cache);
  for (const Jit& jit : {fill_in(sealed()), Bundle(sealed()).kernel("fill")}) {
    jit(8, f32, 32).tuned()(first(8));
    CHECK(last_threads == 64);
    jit(8, f32, 32)(first(8));
    CHECK(last_threads == 32);
  }
}

TEST_CASE_METHOD(Deployment, "named values are shown by name, and naming them keeps a tuning result") {
  const auto sized = [](const Runtime& runtime, std::vector<std::string> names) {
    const auto kernel = [](int size) {
      T::Tensor X("X", {8}, f32);
      for (auto i : T::Kernel(8, {.threads = 32 << size})) X(i) = 1;
    };
    return Jit("sized", kernel, {ParameterDeclaration("size").with_names(std::move(names))}, runtime);
  };
  const std::vector<std::string> names{"small", "medium", "large"};
  const std::vector<Candidate> candidates{{0}, {1}};
  REQUIRE(tune(sized(Runtime({.cache_dir = cache, .target = ""}), {}), candidates, {first(8)}).winner == 1);

  const Jit named = sized(Runtime({.cache_dir = cache, .target = ""}), names);
  detail::Warmer warmer;
  warmer.warm({named(0), "sm_90a", ""});
  warmer.write_bundle(path, "");
  for (const Jit& jit : {named, Bundle(sealed()).kernel("sized")}) {
    last_threads = 0;
    jit(0).tuned()(first(8));
    CHECK(last_threads == 64);
  }
  CHECK_THROWS_WITH(sized(sealed(), names)(2)(first(8)),
                    contains("sized(size=large) is not in") && contains("large here and medium in the nearest"));
  CHECK_THROWS_WITH(sized(sealed(), names)(3)(first(8)), contains("sized(size=3) is not in"));
  const std::vector<Candidate> others{{"large"}, {0}};
  CHECK(tune(named, others, {first(8)}).trials.at(1).name == "sized(size=small)");
}

TEST_CASE_METHOD(Deployment, "warming reports what is missing, damaged or can't be kept") {
  const detail::Request request{fill_in(Runtime({.cache_dir = cache}))(8, f32, 32), "sm_80"};
  detail::Warmer warmer;
  CHECK_THROWS_WITH(warmer.check(request), contains("is missing"));
  CHECK(warmer.warm(request));
  CHECK_FALSE(warmer.warm(request));
  fs::resize_file(*fs::directory_iterator(cache), 50);
  CHECK_THROWS_WITH(warmer.check(request), contains("is damaged"));
  CHECK(warmer.warm(request));
  warmer.check(request);

  warmer.check({request.function, "sm_80", "16,16"});  // as recorded when the kernel had a workspace
  for (const char* variant : {"2", "32", "x", "16+narrow", "16+same0", "16,8", "-4"}) {
    CHECK_THROWS_WITH(warmer.warm({request.function, "sm_80", variant}), contains("fill: the variant has"));
  }
  const LogCapture log;
  CHECK_THROWS_WITH(warmer.warm({fill_in(Runtime({.cache_dir = "/dev/null/x"}))(8, f32, 32), "sm_80"}),
                    contains("can't be kept"));
  CHECK_THROWS_WITH(warmer.warm({fill_in(Runtime(), 2)(8, f32, 32), "sm_80"}), contains("two different kernels"));
  CHECK_THROWS_WITH(warmer.write_bundle(cache, ""), contains("not a regular file"));
  CHECK_THROWS_WITH(Bundle(path), contains("can't read the bundle '" + path));
}

TEST_CASE_METHOD(Deployment, "a bundle replaces no other kind of file, and its new folders aren't private") {
  path = folder.path() / "new" / "a.bundle";
  make_bundle({8});
  fs::create_directory(folder.path() / "usual");
  CHECK(fs::status(folder.path() / "new").permissions() == fs::status(folder.path() / "usual").permissions());
  fs::resize_file(path, 3);
  make_bundle({8});

  cache::publish_file(path, "weights");
  CHECK_THROWS_WITH(make_bundle({8}), contains("that file is not a bundle"));
  CHECK(cache::read_file(path) == "weights");
  fs::resize_file(path, std::uintmax_t{1} << 40);
  CHECK_THROWS_WITH(Bundle(path), contains("doesn't begin as a bundle does"));
}

TEST_CASE_METHOD(Deployment, "a cubin is loaded once however many Jits want it, until it is unloaded") {
  const Runtime runtime({.cache_dir = cache, .target = ""});
  const Function kept = fill_in(runtime)(8, f32, 32);
  for (int i = 0; i < 5; ++i) fill_in(runtime)(8, f32, 32)(first(8));
  kept(first(8));
  CHECK(driver.libraries_loaded == 1);
  CHECK(runtime.stats().loaded_bytes > 0);
  runtime.unload();
  CHECK(driver.libraries_unloaded == 1);
  CHECK(runtime.stats().loaded_bytes == 0);
  kept(first(8));
  CHECK(driver.libraries_loaded == 2);
  CHECK(nvrtc.started == 1);
}

}  // namespace
}  // namespace tilejit::test
