#include "compiler/nvrtc/nvrtc.hpp"

#include <atomic>
#include <memory>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/math.hpp"
#include "compiler/nvrtc/ptxas_fault.hpp"
#include "compiler/nvrtc/ptxas_log.hpp"
#include "runtime/artifact/requirements.hpp"
#include "runtime/driver/compile_scope.hpp"

namespace tilejit::cuda {
namespace {

constexpr int first_version_with_cache = 12090;
/// 12.0 lacks st.async, and fp8 on sm_89.
constexpr int oldest_version = 12010;

std::atomic<const Nvrtc*> replaced_nvrtc;

const Nvrtc& current_nvrtc() {
  if (const Nvrtc* table = replaced_nvrtc.load()) return *table;
  static const Nvrtc system = load_nvrtc();
  return system;
}

Cubin compile_with(const std::vector<std::string>& fixed, const std::string& source, const std::string& name,
                   const Target& target, std::string& ptx) {
  const CompileScope scope;
  if (CompileScope::too_late()) fail("can't compile {}: the process is exiting.", name);
  const Nvrtc& nvrtc = current_nvrtc();

  Cubin cubin;
  cubin.nvrtc_version = version_of(nvrtc);
  const std::string version = version_text(cubin.nvrtc_version);
  const auto check = [&](int status) {
    if (status == 0) return;
    fail("NVRTC {} can't compile {} for {} ({}):\n{}{}", version, name, target.name, nvrtc.error_text(status),
         cubin.log, cubin.nvrtc_version < oldest_version ? "\nInstall NVRTC 12.1 or later." : "");
  };

  std::vector<const char*> options;
  options.reserve(fixed.size() + 1);
  for (const std::string& option : fixed) options.push_back(option.c_str());
  // NVRTC's own cache would start the driver, after which a forked child can't use the GPU.
  if (cubin.nvrtc_version >= first_version_with_cache) options.push_back("--no-cache");

  void* program = nullptr;
  check(nvrtc.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc.destroy);
  const int status = nvrtc.compile(program, count_of(options), options.data());
  CompileScope::outlive_nvrtc();

  const auto fetch = [&](auto size_function, auto read_function) {
    std::size_t size = 0;
    check(size_function(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) check(read_function(program, bytes.data()));
    return bytes;
  };
  cubin.log = fetch(nvrtc.log_size, nvrtc.log);
  std::erase(cubin.log, '\0');
  check(status);
  cubin.image = fetch(nvrtc.cubin_size, nvrtc.cubin);
  if (cubin.image.empty()) fail("NVRTC {} gave no code for {} on {}.", version, name, target.name);
  ptx = fetch(nvrtc.ptx_size, nvrtc.ptx);
  return cubin;
}

/// A few spills often come only from how far ahead ptxas loads and computes, so it gets a second try with less of that.
Cubin with_fewest_spills(Cubin usual, std::vector<std::string> options, const std::string& source,
                         const std::string& name, const Target& target) {
  constexpr int most_curable_bytes = 512;
  const int spilled = spilled_bytes(usual.log);
  if (spilled == 0 || spilled > most_curable_bytes) return usual;
  options.emplace_back("--ptxas-options=--register-usage-level=2");
  std::string ptx;
  try {
    Cubin frugal = compile_with(options, source, name, target, ptx);
    if (spilled_bytes(frugal.log) < spilled && !serialises_wgmma(frugal.log)) return frugal;
  } catch (const Error& error) {  // NVIDIA doesn't promise to keep the option
    log(LogLevel::debug, error.what());
  }
  return usual;
}

/// Nothing, if optimising it may go wrong.
std::optional<Cubin> compile_optimised(const std::vector<std::string>& options, std::string source,
                                       const std::string& name, const Target& target) {
  std::string ptx;
  Cubin cubin = compile_with(options, source, name, target, ptx);
  if (repeats_work_on_sums(ptx)) {
    log(LogLevel::debug, name + " is compiled again with its wgmmas apart, since ptxas could mix up their sums.");
    source = with_wgmmas_apart(source);
    cubin = compile_with(options, source, name, target, ptx);
  }
  if (meets_ptxas_fault(ptx)) return std::nullopt;
  return with_fewest_spills(std::move(cubin), options, source, name, target);
}

Cubin compile_unoptimised(const std::string& source, const std::string& name, const Target& target) {
  log(LogLevel::warning, name +
                             " is assembled without optimisation, and will be slow: ptxas would get it wrong. Under a "
                             "branch on x == constant, "
                             "it computes something like (x + 1) % 2 or ~x & y; use the constant there instead of x.");
  std::vector<std::string> options = nvrtc_options(target);
  options.emplace_back("--ptxas-options=-O0");
  std::string ptx;
  return compile_with(options, with_wgmmas_apart(source), name, target, ptx);
}

}  // namespace

int version_of(const Nvrtc& nvrtc) {
  int major = 0, minor = 0;
  if (const int status = nvrtc.version(&major, &minor); status != 0) {
    fail("NVRTC doesn't tell its version ({}).", nvrtc.error_text(status));
  }
  return 1000 * major + 10 * minor;
}

int nvrtc_version() {
  const CompileScope scope;
  if (CompileScope::too_late()) fail("can't load NVRTC: the process is exiting.");
  return version_of(current_nvrtc());
}

void replace_nvrtc(const Nvrtc* table) { replaced_nvrtc = table; }

// A real architecture, since compute_XX "succeeds" with an empty cubin. No -Ofc: it breaks wgmma's pipelining.
std::vector<std::string> nvrtc_options(const Target& target) {
  return {"--gpu-architecture=" + target.architecture(), "--std=c++17", "--ptxas-options=-v"};
}

Cubin compile_cubin(const std::string& source, const std::string& name, const Target& target) {
  std::vector<std::string> options = nvrtc_options(target);
  std::optional<Cubin> usual = compile_optimised(options, source, name, target);
  if (!usual) return compile_unoptimised(source, name, target);
  if (!serialises_wgmma(usual->log)) return *std::move(usual);
  // ptxas can give one register to a sum in flight and to a value that was equal to it, and must then wait.
  for (const char* macro : {"-DTJ_FORGET_OLD_SUMS", "-DTJ_HIDE_ZEROS"}) {
    options.emplace_back(macro);
    std::optional<Cubin> other = compile_optimised(options, source, name, target);
    if (other && !serialises_wgmma(other->log)) return *std::move(other);
  }
  return *std::move(usual);
}

}  // namespace tilejit::cuda
