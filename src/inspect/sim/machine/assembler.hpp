#pragma once
#include <functional>
#include <string_view>
#include <unordered_map>

#include "inspect/sim/machine/operands.hpp"

namespace tilejit::sim {

/// Compiles a kernel's statements to the steps of its `Launch`. Each instruction's model calls `begin`, compiles its
/// operands and emits a step.
class Assembler {
 public:
  Assembler(Launch& launch, const BoundCall& call);
  Assembler(const Assembler&) = delete;
  Assembler& operator=(const Assembler&) = delete;

  /// Names the instruction for reports. Throws unless the target has what it needs.
  void begin(std::string_view instruction, Features needs = {});

  /// Gives the step's number.
  std::size_t emit(std::function<void(Thread&)> run) { return emit(Quorum::thread, std::move(run)); }
  std::size_t emit(Quorum quorum, std::function<void(Thread&)> run);

  /// Throws unless the instruction has a form that exists.
  void require(bool holds, std::string_view rule) const;

  Launch& launch() { return launch_; }
  TermCompiler& terms() { return terms_; }

  ControlOperand control(const ir::Expr& expr, std::string_view use) { return {terms_.compile(expr), use}; }
  RegisterOperand element(const thread::Registers& registers);
  RegisterOperand words(const thread::Registers& registers, int bytes);
  MemoryOperand memory(const thread::Address& address, Mode mode, Engine engine = Engine::thread);
  MemoryOperand shared(const thread::Address& address, Mode mode, Engine engine = Engine::thread);
  const Site& site(Mode mode, Engine engine, std::string buffer = {});

  /// A site in a tensor, which is checked to be writable if it writes.
  const Site& site(Mode mode, Engine engine, const Argument& argument);

  const TensorMap& tensor_map(int index) const;

  const RegisterArray& declare(const ir::Buffer& array);
  RegisterArray& array(const ir::Buffer& array);

  /// Ends the variables and arrays that are bound during its life.
  class Scope {
   public:
    explicit Scope(Assembler& assembler)
        : assembler_(assembler), variables_(assembler.terms_), arrays_(assembler.declared_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { assembler_.declared_.resize(arrays_); }

   private:
    Assembler& assembler_;
    TermCompiler::Scope variables_;
    std::size_t arrays_;
  };

 private:
  void bind_parameter(const KernelParameter& source, const thread::Parameter& parameter, const BoundCall& call);
  Term compile_load(const ir::Expr& expr);
  Term compile_uniform(const ir::Expr& expr);

  Launch& launch_;
  TermCompiler terms_;
  std::string_view instruction_;
  std::unordered_map<const ir::BufferNode*, Argument*> pointers_;
  std::vector<const Argument*> read_only_;
  std::vector<std::pair<const ir::BufferNode*, RegisterArray*>> declared_;
};

}  // namespace tilejit::sim
