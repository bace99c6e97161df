//! Moves pure instructions out of the loops that they do not depend on, and shares equal ones.
//!
//! That is all the optimisation that these kernels need, and knowing their loops makes it many times cheaper than
//! Cranelift's own.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Type, Value};
use rustc_hash::FxHashMap;

/// The loops of a function.
#[derive(Default)]
pub struct Loops {
    /// For each block, the one that jumps into the innermost loop around it.
    preheaders: SecondaryMap<Block, Option<Block>>,
    /// The same for the code being emitted.
    pub current: Option<Block>,
}

impl Loops {
    /// Notes that a block is in the current loop.
    pub fn add(&mut self, block: Block) {
        self.preheaders[block] = self.current;
    }

    pub fn hoist(&self, function: &mut Function) {
        let mut known: FxHashMap<(Block, InstructionData, Type), Value> = FxHashMap::default();
        let instructions: Vec<Inst> =
            function.layout.blocks().flat_map(|block| function.layout.block_insts(block)).collect();
        for inst in
            instructions.into_iter().filter(|&inst| function.dfg.inst_results(inst).len() == 1).collect::<Vec<_>>()
        {
            if !is_pure(function, inst) {
                continue;
            }
            for position in 0..function.dfg.inst_args(inst).len() {
                function.dfg.inst_args_mut(inst)[position] =
                    function.dfg.resolve_aliases(function.dfg.inst_args(inst)[position]);
            }
            let (result, own) =
                (function.dfg.first_result(inst), function.layout.inst_block(inst).expect("it is in the layout"));
            let home = self.outermost_home(function, inst, own);
            let equal =
                *known.entry((home, function.dfg.insts[inst], function.dfg.value_type(result))).or_insert(result);
            if equal != result {
                function.dfg.clear_results(inst);
                function.dfg.change_to_alias(result, equal);
                function.layout.remove_inst(inst);
            } else if home != own {
                function.layout.remove_inst(inst);
                let branch = function.layout.last_inst(home).expect("a preheader ends in a branch");
                function.layout.insert_inst(inst, branch);
            }
        }
    }

    /// Leaves each loop that defines none of the arguments. They come before the instruction, and so before that loop.
    fn outermost_home(&self, function: &Function, inst: Inst, mut home: Block) -> Block {
        let defining_block = |&argument: &Value| match function.dfg.value_def(argument) {
            cranelift_codegen::ir::ValueDef::Param(block, _) => block,
            other => function.layout.inst_block(other.unwrap_inst()).expect("an argument is in the layout"),
        };
        while let Some(preheader) = self.preheaders[home] {
            let inside = |block| {
                std::iter::successors(self.preheaders[block], |&outer| self.preheaders[outer]).any(|it| it == preheader)
            };
            if function.dfg.inst_args(inst).iter().map(defining_block).any(inside) {
                break;
            }
            home = preheader;
        }
        home
    }
}

fn is_pure(function: &Function, inst: Inst) -> bool {
    let (data, dfg) = (&function.dfg.insts[inst], &function.dfg);
    match data.opcode() {
        Opcode::Load => data.memflags().is_some_and(|flags| dfg.mem_flags[flags].can_move()),
        // A comparison is cheapest next to its user, which then needs no flag in a register.
        Opcode::Icmp => false,
        other => !(other.can_trap() || other.can_load() || other.is_call() || other.other_side_effects()),
    }
}
