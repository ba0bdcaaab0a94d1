"""OpenCL C for PoCL on a CPU, whose compiler copies the rest of a kernel for each conditional barrier.

That takes exponential time. So a kernel here is one loop, with each trip running from a barrier to the next.
"""

from __future__ import annotations

from warpfit.emit.names import identifier
from warpfit.emit.opencl import OpenCLPrinter
from warpfit.emit.statements import Name
from warpfit.ir import nodes as n
from warpfit.ir.visit import contains, walk


class PoclPrinter(OpenCLPrinter):
    inline = "static inline __attribute__((always_inline))"  # or its work-items share a struct argument
    double_modifier = "l"  # or its printf rounds to float32

    def kernel_body(self) -> None:
        self.places, self.lasting = 0, list[str]()
        self.loop_bodies = [x.body for x in walk(self.kernel) if isinstance(x, (n.For, n.While))]
        self.meets = contains(self.kernel, n.Barrier)
        (self.body_in_trips if self.meets else self.body)(self.kernel.body)

    def body_in_trips(self, body: n.Body) -> None:
        start = len(self.lines)
        self.line("int wf_place = 0;")
        with self.braces("do", " while (wf_place >= 0);"):
            super().barrier(n.Barrier("block"))  # with only the other, PoCL 3 miscompiles the loop
            switch = len(self.lines)
            self.body(body)
            self.line("wf_place = -1;")
            self.line("wf_meet:")
            super().barrier(n.Barrier("block"))
        cases = (f"      case {k}: goto wf_place_{k};" for k in range(1, self.places + 1))
        ended = "      case -1: goto wf_meet;"  # a work-item that has failed waits for the others
        self.lines[switch:switch] = ["    wf_resume: switch (wf_place) {", *cases, ended, "    }"]
        self.lines[start:start] = [f"  {declaration}" for declaration in self.lasting]

    def declare(self, node: Name, lifetime: n.Body, by_statement: bool) -> None:
        if contains(lifetime, n.Barrier):  # a jump would end it
            self.names[node] = f"wf_{identifier(node.name)}_{len(self.lasting)}"
            self.lasting.append(f"{self.declarator(node)}{self.names[node]};")
        else:
            super().declare(node, lifetime, by_statement)

    def body(self, body: n.Body) -> None:
        if any(body is x for x in self.loop_bodies) and contains(body, n.Barrier):
            self.by_way_of("wf_resume")  # PoCL crashes on a cycle with two ways in
        super().body(body)

    def barrier(self, stmt: n.Barrier) -> None:
        self.by_way_of("wf_meet")

    def return_(self, stmt: n.Return) -> None:
        self.line("wf_place = -1; goto wf_meet;" if self.meets else "return;")

    def by_way_of(self, label: str) -> None:
        self.places += 1
        self.line(f"wf_place = {self.places}; goto {label}; wf_place_{self.places}:;")
