//! Index expressions, as i32.

use tenon_ir::{Atom, Expr, Loop, Term};

use super::shader::Parameter;
use super::writer::Writer;

impl Writer<'_> {
    /// The value of an index expression.
    pub(super) fn index(&mut self, index: &Expr) -> String {
        // Proofs are about the integers, so they hold for wrapping arithmetic only if this value fits.
        if !index.range().fits_i32() && !self.shader.risky.contains(index) {
            self.shader.risky.push(index.clone());
        }
        self.offset(index)
    }

    /// An offset, for which it is enough to be right modulo 2^32. Its terms are added from the outermost loop inward,
    /// so that points share the partial sums and the driver can hoist them. The host works out what depends on no loop.
    pub(super) fn offset(&mut self, offset: &Expr) -> String {
        let level = |term: &Term| term.atoms.iter().filter_map(Atom::level).max();
        let (fixed, mut varying): (Vec<Term>, Vec<Term>) =
            offset.terms().iter().cloned().partition(|term| level(term).is_none());
        if varying.is_empty() {
            return self.fixed(offset.clone());
        }
        varying.sort_by_key(level);
        let mut addends: Vec<String> =
            (!fixed.is_empty()).then(|| self.fixed(Expr::from_terms(fixed, 0))).into_iter().collect();
        for term in varying {
            let (factors, moving): (Vec<Atom>, Vec<Atom>) =
                term.atoms.into_iter().partition(|atom| atom.level().is_none());
            let factor =
                factors.into_iter().fold(Expr::from(term.coefficient), |product, atom| product * Expr::from(atom));
            let mut names: Vec<String> = moving.iter().map(|atom| self.atom(atom)).collect();
            names.extend((factor != Expr::ONE).then(|| self.fixed(factor)));
            addends.push(if names.len() == 1 { names.remove(0) } else { self.text.value(names.join(" * ")) });
        }
        addends.extend((offset.constant_part() != 0).then(|| self.fixed(offset.constant_part().into())));
        addends.into_iter().reduce(|a, b| self.text.value(format!("{a} + {b}"))).expect("there is a term")
    }

    /// The position of a loop whose counter is a value of the shader, from zero to just below an extent.
    pub(super) fn counted(&mut self, name: &str, extent: &Expr) -> Expr {
        let id = Loop::FIRST_FREE + self.positions.len() as u64;
        let key = format!("position {name} {extent}");
        let id = match self.text.recall(&key) {
            Some([known]) => known.parse().expect("it was printed from an id"),
            _ => {
                self.text.remember(key, vec![id.to_string()]);
                self.positions.insert(id, name.into());
                id
            }
        };
        Loop { id, extent: extent.clone() }.position()
    }

    /// The indices of the element that has `position` others before it, which must be inside the shape.
    pub(super) fn digits(&mut self, position: &str, shape: &[Expr]) -> Vec<String> {
        let (mut rest, mut digits) = (position.to_string(), Vec::new());
        for (axis, extent) in shape.iter().enumerate().rev() {
            if *extent == Expr::ONE || shape[..axis].iter().all(|outer| *outer == Expr::ONE) {
                digits.insert(0, if *extent == Expr::ONE { "0".into() } else { rest.clone() });
                continue;
            }
            let extent = self.index(&extent.greater(&Expr::ONE));
            let quotient = self.text.value(format!("i32(u32({rest}) / u32({extent}))"));
            digits.insert(0, self.text.value(format!("{rest} - {quotient} * {extent}")));
            rest = quotient;
        }
        digits
    }

    pub(super) fn parameter(&mut self, wanted: Parameter) -> String {
        let parameters = &mut self.shader.parameters;
        let position = parameters.iter().position(|known| *known == wanted).unwrap_or(parameters.len());
        parameters.extend((position == parameters.len()).then_some(wanted));
        format!("given[{}][{}]", (position + 1) / 4, (position + 1) % 4)
    }

    fn fixed(&mut self, expr: Expr) -> String {
        match expr.as_constant().map(|constant| constant as i32) {
            Some(constant @ 0..) => constant.to_string(),
            Some(constant) => format!("i32({constant})"),
            None => {
                let parameter = self.parameter(Parameter::Extent(expr));
                self.text.value(parameter)
            }
        }
    }

    fn atom(&mut self, atom: &Atom) -> String {
        let Some((a, b)) = atom.arguments() else {
            return self.positions[&atom.level().expect("only loops have levels")].clone();
        };
        let (left, right) = (self.index(a), self.index(b));
        self.text.value(match atom {
            Atom::Min(..) => format!("min({left}, {right})"),
            Atom::Max(..) => format!("max({left}, {right})"),
            _ if b.range().low > 0 && a.range().low >= 0 => format!("i32(u32({left}) / u32({right}))"),
            _ => format!("floor_quotient({left}, {right})"),
        })
    }
}
