description: "Control: oocsn with random fixed kernels of the same norm"
control: oocsn
base: oocsn
architecture:
  maps:
    - {add: random, after: c3}
