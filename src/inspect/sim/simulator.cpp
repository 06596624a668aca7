#include "inspect/sim/simulator.hpp"

#include <random>
#include <utility>

#include "inspect/sim/models/models.hpp"
#include "runtime/artifact/geometry.hpp"

namespace tilejit::sim {
namespace {

std::vector<Location> declarations(const thread::Module& module, std::size_t arguments) {
  std::vector<Location> declared(arguments);
  for (const thread::Kernel& kernel : module.kernels) {
    for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
      if (const ir::Buffer& buffer = kernel.parameters[i].buffer)
        declared.at(kernel.plan.parameters[i].index) = buffer->where;
    }
  }
  return declared;
}

int count_blocks(const KernelPlan& plan, const BoundCall& call, std::uint64_t seed) {
  const int blocks = block_count(plan, call.values);
  return plan.persistent ? std::min(blocks, plan.cluster * (1 + static_cast<int>((seed + 1) % 3))) : blocks;
}

void check_resources(const KernelPlan& plan, const Target& target, int blocks) {
  if ((plan.cluster != 1 || plan.early_start) && !target.has_clusters()) {
    fail("{} can't be launched: {} has neither clusters nor early starts.", plan.symbol, target.name);
  }
  if (plan.cluster < 1 || plan.cluster > 8 || blocks % plan.cluster != 0) {
    fail("{} can't be launched in clusters of {}: a cluster has 1 to 8 blocks, and must divide the launch's {}.",
         plan.symbol, plan.cluster, blocks);
  }
  if (plan.threads < warp_size || plan.threads > 1024 || plan.threads % warp_size != 0) {
    fail("{} can't be launched with {} threads: a block has 1 to 32 whole warps.", plan.symbol, plan.threads);
  }
  if (plan.shared_bytes < 0 || plan.shared_bytes > target.shared_bytes) {
    fail("{} can't be launched with {} bytes of shared memory: {} has {}.", plan.symbol, plan.shared_bytes, target.name,
         target.shared_bytes);
  }
}

}  // namespace

void simulate(const thread::Module& module, const Signature& signature, const BoundCall& call, std::uint64_t seed) {
  Origins origins;
  std::vector<Argument> arguments =
      bind_arguments(signature, call, declarations(module, call.arguments.size()), origins);
  for (const int index : module.constant_arguments) arguments.at(index).is_changed = false;
  std::mt19937_64 random(seed);
  for (const thread::Kernel& kernel : module.kernels) {
    Launch launch{kernel, module.target, arguments, origins, count_blocks(kernel.plan, call, seed)};
    for (Argument& argument : arguments) argument.is_settled = !std::exchange(argument.is_changed, false);
    if (launch.blocks == 0) continue;
    check_resources(kernel.plan, module.target, launch.blocks);
    for (const TensorMapRecipe& recipe : kernel.plan.tensor_maps)
      launch.maps.emplace_back(recipe, arguments.at(recipe.argument));
    Assembler assembler(launch, call);
    assemble(kernel, assembler);
    if (kernel.plan.cooperative) {
      CooperativeGrid grid;
      launch.grid = &grid;
      const int room = std::min(blocks_on_sm(kernel.plan.threads),
                                module.target.shared_bytes / std::max(kernel.plan.shared_bytes, 1));
      grid.run(kernel.plan.symbol, launch.blocks, room, [&](int block) { Cluster(launch, block, random()).run(); });
      continue;
    }
    const bool forwards = seed % 2 == 0 || launch.waits_for_blocks;
    for (int turn = 0; turn < launch.blocks; turn += kernel.plan.cluster) {
      Cluster(launch, forwards ? turn : launch.blocks - kernel.plan.cluster - turn, random()).run();
    }
  }
  require_flags_taken(arguments);
}

}  // namespace tilejit::sim
