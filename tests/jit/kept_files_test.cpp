// Files that an earlier release wrote must go on working. Never rewrite those in kept/: add others beside them.
#include <random>

#include "jit/kernels.hpp"
#include "jit/warmer.hpp"
#include "runtime/cache/archive.hpp"
#include "runtime/cache/disk_cache.hpp"
#include "runtime/cache/files.hpp"
#include "support/fake_cuda.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using Floats = std::vector<float>;

/// A program that has been copied to another machine is run from the checkout there.
const std::string kept = std::filesystem::exists(TILEJIT_KEPT_FILES) ? TILEJIT_KEPT_FILES : "tests/jit/kept/";
constexpr cache::Digest kept_key{1, 2};

std::string kept_bytes(const std::string& name) { return cache::read_file(kept + name).value(); }

/// Between them they have dynamic extents, a scalar, a workspace and tensor maps.
struct Kernels {
  explicit Kernels(const Runtime& runtime)
      : scale("affine", affine, {{"factor", 2}}, runtime),
        reverse("reverse", double_and_reverse, runtime),
        multiply("matmul", matmul, runtime) {}
  explicit Kernels(const Bundle& bundle)
      : scale(bundle.kernel("affine")), reverse(bundle.kernel("reverse")), multiply(bundle.kernel("matmul")) {}

  Jit scale, reverse, multiply;
};

struct Workload {
  void run(const Kernels& kernels) const {
    kernels.scale.specialize(std::span<const NamedParameter>()).tuned()(x, y, 0.5);
    if (kernels.reverse().workspace_bytes(std::array<Argument, 2>{y, y}) > 4096) throw Error("too much workspace");
    kernels.reverse()(y, y);
    kernels.multiply(64, 64, 64, 64, 64, 32, 2, 128, f16)(ones, ones, product);
  }

  Device device = Device::open("cuda:0");
  Array x = device.upload(Floats{1, 2, 3}, {3}, f32), y = device.empty({3}, f32);
  Array ones = device.upload(Floats(4096, 1), {64, 64}, f16), product = device.empty({64, 64}, f16);
};

TEST_CASE("a bundle of format 1 launches, by name and through unchanged source") {
  FakeDriver driver;
  std::vector<std::array<unsigned, 2>> grids;
  driver.on_launch = [&](const FakeLaunch& launch, void**) { grids.push_back({launch.blocks, launch.threads}); };
  const Runtime runtime({.target = "", .bundle = kept + "1.bundle", .sealed = true});
  const Bundle bundle(runtime);
  const Workload workload;
  CHECK(bundle.preload(workload.device) == 3);
  CHECK(bundle.manifest() == kept_bytes("1.recording"));
  workload.run(GENERATE(true, false) ? Kernels(bundle) : Kernels(runtime));
  CHECK(grids == decltype(grids){{1, 128}, {3, 32}, {3, 32}, {1, 160}});
  CHECK(cache::Bundle::read(kept + "1.bundle").kernel("affine")->functions.at(0).winners.size() == 1);
}

TEST_CASE("a bundle of format 1 gives the right results", "[gpu]") {
  if (!has_gpu() || Device::open("cuda:0").traits().capability != 90) SKIP_TEST("needs a Hopper GPU");
  const ScopedVariable best("TILEJIT_ARCH", nullptr);
  const Workload workload;
  workload.run(Kernels(Bundle(kept + "1.bundle")));
  CHECK(workload.y.download<float>() == Floats{13, 9, 5});
  CHECK(workload.product.download<float>() == Floats(4096, 64));
}

TEST_CASE("an entry and a tuning result of format 1 are read, and a recording is still written alike") {
  const Artifact artifact = cache::decode_entry(kept_key, kept_bytes("1.tjk"));
  CHECK(std::tie(artifact.label, artifact.target) == std::tuple("affine(factor=2)", "sm_90a"));
  CHECK(artifact.cubin.starts_with("\177ELF"));
  const cache::Winner winner = cache::decode_winner(kept_key, kept_bytes("1.tjt"));
  CHECK(std::tie(winner.reference, winner.extents.at(0), winner.parameters.at(0).bits) ==
        std::tuple("affine(factor=2)", 3, 2U));

  const FakeDriver driver;
  const FakeNvrtc nvrtc;
  const TemporaryFolder folder;
  Workload().run(Kernels(Runtime({.cache_dir = "", .target = "", .record = folder.path() / "seen"})));
  CHECK(cache::read_file(folder.path() / "seen") == kept_bytes("1.recording"));
}

TEST_CASE("a tuning result of format 1 is found under its key, whichever compiler wrote it") {
  constexpr cache::Digest key{0x01802809674b4564, 0xe96a8f65ba578dd7};
  const FakeDriver driver;
  const FakeNvrtc nvrtc;
  const TemporaryFolder folder;
  cache::DiskCache(folder.path(), 1 << 20).store_winner(key, cache::decode_winner(kept_key, kept_bytes("1.tjt")));
  const Kernels kernels(Runtime({.cache_dir = folder.path(), .target = ""}));
  const Workload workload;
  CHECK(tune(kernels.scale, {{2}}, {workload.x, workload.y, 0.5}).trials.empty());
}

/// Changes a few bytes after the header, and makes the checksum fit them.
std::string mutated(std::string bytes, std::mt19937& random) {
  constexpr std::size_t checksum_at = 12, body_at = 28;
  constexpr std::array telling{0, 1, 2, 8, 9, 64, 127, 128, 255};
  for (auto count = 1 + random() % 3; count > 0; --count) {
    const std::size_t at = body_at + random() % (bytes.size() - body_at);
    switch (random() % 8) {
      case 0: bytes.erase(at, 1 + random() % 16).push_back('\0'); break;
      case 1: bytes.insert(at, 1, static_cast<char>(random())); break;
      case 2: bytes[at] = static_cast<char>(random()); break;
      default: bytes[at] = static_cast<char>(telling[random() % telling.size()]);
    }
  }
  const cache::Digest checksum = cache::digest_of(std::string_view(bytes).substr(body_at));
  return bytes.replace(checksum_at, body_at - checksum_at, cache::Writer()(checksum).bytes());
}

TEST_CASE("mutated files are refused or used, and crash nothing") {
  const FakeDriver driver;
  const LogCapture log;
  const TemporaryFolder folder;
  const Workload workload;
  cache::BundleContents contents = cache::decode_bundle(kept_bytes("1.bundle"));
  contents.manifest.clear();  // Mutations of these strings would tell nothing.
  for (cache::BundledKernel& kernel : contents.kernels) {
    Artifact& artifact = kernel.functions.at(0).codes.at(0).artifact;
    artifact.cubin = artifact.log = "";
  }
  const Artifact& artifact = contents.kernels.at(1).functions.at(0).codes.at(0).artifact;

  const auto [name, original] = GENERATE_REF(std::pair("bundle", cache::encode_bundle(contents)),
                                             std::pair("entry", cache::encode_entry(kept_key, artifact)),
                                             std::pair("winner", kept_bytes("1.tjt")));
  const std::string kind = name, path = folder.path() / "mutated";
  constexpr int seeds = 2000;
  int refused = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    std::mt19937 random(seed);
    const std::string bytes = mutated(original, random);
    try {
      if (kind == "entry") cache::decode_entry(kept_key, bytes);
      if (kind == "winner") cache::decode_winner(kept_key, bytes);
      if (kind != "bundle") continue;
      std::filesystem::remove(path);  // Replacing a file waits for the disk.
      cache::publish_file(path, bytes);
      const Bundle bundle(path);
      bundle.entries();
      bundle.preload(workload.device);
      workload.run(Kernels(bundle));
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK((refused > seeds / 4 && refused < seeds));
}

TEST_CASE("a bundle that is cut, changed or from a later release is refused by name") {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "bad", good = kept_bytes("1.bundle");
  const auto open = [&](const std::string& bytes) { return cache::publish_file(path, bytes), Bundle(path); };
  CHECK_THROWS_WITH(open(""), contains("can't use the bundle '" + path + "': it doesn't begin as a bundle does"));
  CHECK_THROWS_WITH(open(good.substr(0, 16)), contains("it ends too soon"));
  CHECK_THROWS_WITH(open(good.substr(0, good.size() / 2)), contains("its checksum is wrong"));
  CHECK_THROWS_WITH(open(std::string(good).replace(good.find("\177ELF"), 1, "x")), contains("its checksum is wrong"));
  CHECK_THROWS_WITH(open(std::string(good).replace(8, 1, "c")), contains("a later release"));
}

TEST_CASE("write files to keep, in the current folder", "[.]") {
  FakeDriver driver;
  driver.on_launch = [&](const FakeLaunch&, void**) { ++driver.clock_us; };
  const Kernels kernels(Runtime({.target = "", .record = "new.recording"}));
  const Workload workload;
  tune(kernels.scale, {{2}}, {workload.x, workload.y, 0.5});
  workload.run(kernels);
  detail::Warmer warmer;
  warmer.warm({kernels.scale(2), "sm_90a"});
  warmer.warm({kernels.reverse(), "sm_90a", "16,16+same0"});
  warmer.warm({kernels.multiply(64, 64, 64, 64, 64, 32, 2, 128, f16), "sm_90a"});
  warmer.write_bundle("new.bundle", cache::read_file("new.recording").value());
  const cache::BundledFunction function = cache::Bundle::read("new.bundle").kernel("affine")->functions.at(0);
  cache::publish_file("new.tjk", cache::encode_entry(kept_key, function.codes.at(0).artifact));
  cache::publish_file("new.tjt", cache::encode_winner(kept_key, function.winners.at(0)));
  CHECK(Bundle("new.bundle").entries().size() == 3);
}

}  // namespace
}  // namespace tilejit::test
