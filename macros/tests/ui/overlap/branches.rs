use remat::checkpoint;

pub struct Model(bool);

impl Model {
    #[checkpoint]
    fn inner(&self) -> bool {
        self.0
    }

    #[checkpoint] // outer
    pub fn under_if(&self) {
        if self.0 {
            self.inner();
        }
    }

    #[checkpoint] // outer
    pub fn under_else(&self) -> bool {
        if self.0 { false } else { self.inner() }
    }

    #[checkpoint] // outer
    pub fn under_match(&self, depth: u8) -> bool {
        match depth {
            0 => false,
            _ => self.inner(),
        }
    }

    #[checkpoint] // outer
    pub fn in_a_match_guard(&self, depth: u8) -> u8 {
        match depth {
            _ if self.inner() => 0,
            other => other,
        }
    }

    #[checkpoint] // outer
    pub fn under_while(&self) {
        while self.0 {
            self.inner();
        }
    }

    #[checkpoint] // outer
    pub fn under_loop(&self) -> bool {
        loop {
            break self.inner();
        }
    }

    #[checkpoint] // outer
    pub fn in_a_closure_that_it_calls(&self) -> bool {
        let run = || self.inner();
        run()
    }
}

fn main() {}
