//! Instructions as bytes, with their jumps and their constants.

use iced_x86::{Code, IcedError, Instruction, MemoryOperand, Register};
use tenon_ir::{Error, Result};

use crate::strip::Words;

/// The address at which the code is taken to start. Constants lie below it, so that more can be added at any time.
const ENTRY: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Register(Register),
    Memory(MemoryOperand),
    Number(i32),
}

/// A jump whose target is not yet known.
#[must_use]
pub struct Jump {
    end: usize,
}

pub struct Encoder {
    inner: iced_x86::Encoder,
    /// How many bytes there are so far.
    length: usize,
    /// Where each forward jump ends, and where it leads.
    jumps: Vec<(usize, usize)>,
    pub constants: Vec<Words>,
    failure: Option<String>,
}

impl Encoder {
    pub fn new(constants: Vec<Words>) -> Encoder {
        Encoder { inner: iced_x86::Encoder::new(64), length: 0, jumps: Vec::new(), constants, failure: None }
    }

    /// The constants and then the code, and where that starts.
    pub fn finish(mut self) -> Result<(Vec<u8>, usize)> {
        if let Some(failure) = self.failure {
            return Err(Error(format!("the assembler failed: {failure}")));
        }
        let mut code = self.inner.take_buffer();
        for (end, target) in self.jumps {
            code[end - 4..end].copy_from_slice(&((target - end) as u32).to_le_bytes());
        }
        let constants = Vec::from_iter(self.constants.iter().rev().flatten().flat_map(|word| word.to_le_bytes()));
        Ok(([&constants[..], &code].concat(), constants.len()))
    }

    pub fn constant(&self, number: usize) -> Operand {
        at(Register::RIP, ENTRY - (number + 1) * 4 * self.constants[number].len())
    }

    /// Adds a constant of the back end's own, which must be a whole vector, and returns its number.
    pub fn add_constant(&mut self, words: Words) -> usize {
        let number = self.constants.iter().position(|known| *known == words).unwrap_or(self.constants.len());
        self.constants.extend((number == self.constants.len()).then_some(words));
        number
    }

    /// A constant of so many words.
    pub fn words(&mut self, count: i32, word: impl Fn(i32) -> i32) -> Operand {
        let number = self.add_constant((0..count).map(|lane| word(lane) as u32).collect());
        self.constant(number)
    }

    /// A constant of so many bytes.
    pub fn bytes(&mut self, count: i32, byte: impl Fn(i32) -> u8) -> Operand {
        self.words(count / 4, |word| i32::from_le_bytes([0, 1, 2, 3].map(|place| byte(4 * word + place))))
    }

    pub fn here(&self) -> usize {
        self.length
    }

    pub fn jump_back(&mut self, code: Code, target: usize) {
        self.encode(Instruction::with_branch(code, (ENTRY + target) as u64));
    }

    pub fn jump_ahead(&mut self, code: Code) -> Jump {
        self.jump_back(code, 0);
        Jump { end: self.length }
    }

    pub fn land(&mut self, jump: Jump) {
        self.jumps.push((jump.end, self.length));
    }

    pub fn emit(&mut self, code: Code, operands: &[Operand]) {
        self.masked(code, operands, Register::None, false);
    }

    /// An instruction of AVX-512 that leaves alone, or zeroes, the lanes that a mask register lacks.
    pub fn masked(&mut self, code: Code, operands: &[Operand], mask: Register, zeroes: bool) {
        use Operand::{Memory as M, Number as N, Register as R};
        let built = match *operands {
            [] => Ok(Instruction::with(code)),
            [M(a)] => Instruction::with1(code, a),
            [R(a), R(b)] => Instruction::with2(code, a, b),
            [R(a), M(b)] => Instruction::with2(code, a, b),
            [R(a), N(b)] => Instruction::with2(code, a, b),
            [M(a), R(b)] => Instruction::with2(code, a, b),
            [M(a), N(b)] => Instruction::with2(code, a, b),
            [R(a), R(b), R(c)] => Instruction::with3(code, a, b, c),
            [R(a), R(b), M(c)] => Instruction::with3(code, a, b, c),
            [R(a), R(b), N(c)] => Instruction::with3(code, a, b, c),
            [R(a), M(b), R(c)] => Instruction::with3(code, a, b, c),
            [R(a), M(b), N(c)] => Instruction::with3(code, a, b, c),
            [M(a), R(b), R(c)] => Instruction::with3(code, a, b, c),
            [M(a), R(b), N(c)] => Instruction::with3(code, a, b, c),
            [R(a), R(b), R(c), R(d)] => Instruction::with4(code, a, b, c, d),
            [R(a), R(b), M(c), R(d)] => Instruction::with4(code, a, b, c, d),
            [R(a), R(b), R(c), N(d)] => Instruction::with4(code, a, b, c, d),
            [R(a), R(b), M(c), N(d)] => Instruction::with4(code, a, b, c, d),
            _ => unreachable!("no instruction in use has such operands"),
        };
        self.encode(built.map(|mut instruction| {
            instruction.set_op_mask(mask);
            instruction.set_zeroing_masking(zeroes && mask != Register::None);
            instruction
        }));
    }

    fn encode(&mut self, instruction: std::result::Result<Instruction, IcedError>) {
        match instruction.and_then(|it| self.inner.encode(&it, (ENTRY + self.length) as u64)) {
            Ok(length) => self.length += length,
            Err(error) => _ = self.failure.get_or_insert(error.to_string()),
        }
    }
}

impl From<Register> for Operand {
    fn from(register: Register) -> Operand {
        Operand::Register(register)
    }
}

impl Operand {
    /// The first so many bytes of a vector register. Memory is as long as its instruction says.
    pub fn first(self, bytes: i32) -> Operand {
        let Operand::Register(register) = self else { return self };
        let family = if bytes <= 16 {
            Register::XMM0
        } else if bytes == 32 {
            Register::YMM0
        } else {
            Register::ZMM0
        };
        // Each family has 32 registers, and they follow each other.
        (family + (register as u32 - Register::XMM0 as u32) % 32).into()
    }

    /// Memory so many bytes further on.
    pub fn moved(self, bytes: i32) -> Operand {
        let Operand::Memory(memory) = self else { unreachable!("only memory has an address") };
        Operand::Memory(MemoryOperand { displacement: memory.displacement + i64::from(bytes), displ_size: 1, ..memory })
    }
}

pub fn at(base: Register, offset: usize) -> Operand {
    Operand::Memory(MemoryOperand::with_base_displ(base, offset as i64))
}

pub fn slot(number: usize) -> Operand {
    at(Register::RDI, 8 * number)
}
