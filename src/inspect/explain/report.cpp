#include "inspect/explain/report.hpp"

#include <algorithm>

#include "compiler/codegen/cuda_printer.hpp"
#include "inspect/explain/facts.hpp"
#include "inspect/explain/wording.hpp"

namespace tilejit::explain {
namespace {

std::string describe(const layout::FragmentLayout& layout) {
  const int replicas = layout::replica_count(layout);
  return fmt::format("in registers, {} in each of {} threads{}", layout::slot_count(layout.registers),
                     layout::slot_count(layout.threads),
                     replicas > 1 ? fmt::format("; {} threads hold each element", replicas) : "");
}

std::string form_of(const layout::SharedLayout& layout) {
  if (layout.irregular) return layout::to_string(*layout.irregular);
  if (layout.swizzled) return fmt::format("{}-byte swizzle", layout.panel_bytes);
  return layout.panel_bytes == layout.row_bytes() ? "row-major" : fmt::format("panels of {} bytes", layout.panel_bytes);
}

/// Every role's tiles, each once.
class TileLister {
 public:
  TileLister(KernelReport& report, Findings& findings) : report_(report), findings_(findings) {}

  void list(const passes::Schedule& role) {
    for (const ir::Buffer& buffer : ir::effects_of(role.kernel.body).touched) {
      if (buffer->space == ir::Space::shared) add_shared(buffer, role);
      if (buffer->space != ir::Space::fragment) continue;
      const layout::FragmentLayout& layout = role.fragment_layouts.at(buffer);
      add_tile({buffer->name, buffer->dtype, buffer->where,
                fmt::format("{} {} {}", shape_text(layout.shape), buffer->dtype, describe(layout)), layout});
    }
    for (const ir::Channel& channel : role.channels) {
      for (const ir::Buffer& tile : channel->tiles) add_shared(tile, role);
      if (!channel->barriers || listed_.contains(channel->barriers)) continue;
      listed_.insert(channel->barriers);
      allot(channel->barriers, role, "mbarriers");
    }
  }

 private:
  void add_tile(Tile tile) {
    findings_.add(tile.where, Finding::Kind::tile, tile.name + ": " + tile.description);
    report_.tiles.push_back(std::move(tile));
  }

  void add_shared(const ir::Buffer& buffer, const passes::Schedule& role) {
    if (listed_.contains(buffer)) return;
    listed_.insert(buffer);
    const layout::SharedLayout& layout = role.shared_layouts.at(buffer);
    const std::string contents = fmt::format("{} {}", shape_text(layout.shape), buffer->dtype);
    const std::string form = form_of(layout) + (layout.slots > 1 ? ", " + counted(layout.slots, "slot") : "");
    add_tile({buffer->name, buffer->dtype, buffer->where, contents + " in shared memory, " + form, layout});
    allot(buffer, role, contents + ", " + form);
  }

  void allot(const ir::Buffer& buffer, const passes::Schedule& role, const std::string& description) {
    const layout::SharedLayout& layout = role.shared_layouts.at(buffer);
    const int copies = role.team_tiles.contains(buffer) ? role.kernel.teams : 1;
    for (int team = 0; team < copies; ++team) {
      report_.shared_map.push_back({copies > 1 ? fmt::format("{} (team {})", buffer->name, team) : buffer->name,
                                    role.shared_offsets.at(buffer) + std::int64_t{team} * role.team_bytes,
                                    layout.bytes(), layout.slots, description});
    }
  }

  KernelReport& report_;
  Findings& findings_;
  ir::BufferSet listed_;
};

KernelReport report_on(const thread::Kernel& kernel, const Roles& roles, const CompileLog& log) {
  KernelReport report{
      .symbol = kernel.plan.symbol, .facts = facts_of(kernel, roles, log), .shared_bytes = kernel.plan.shared_bytes};
  Findings findings(roles.front().kernel.where);
  TileLister tiles(report, findings);
  for (const passes::Schedule& role : roles) {
    tiles.list(role);
    add_operations(role, findings);
  }
  add_instructions(kernel, roles, findings);
  std::ranges::stable_sort(report.shared_map, {}, &Allotment::offset);
  std::ranges::stable_sort(report.tiles, {}, [](const Tile& tile) { return tile.layout.index(); });
  report.files = findings.files();
  return report;
}

}  // namespace

Report make_report(const std::string& label, const lower::Lowering& lowering, const CompileLog& log) {
  const thread::Module& module = lowering.module;
  Report report{.title = fmt::format("{} for {}", label, module.target.name), .cuda = codegen::print_cuda(module)};
  for (const thread::Kernel& kernel : module.kernels)
    report.kernels.push_back(report_on(kernel, lowering.roles[report.kernels.size()], log));
  return report;
}

}  // namespace tilejit::explain
