"""A hard cap on spend: each attempt's worst case is set aside before it is sent."""


class Budget:
    def __init__(self, cap: float, spent: float) -> None:
        self.cap = cap
        self.spent = spent  # with whatever may have been billed unseen
        self._reserved = 0.0
        self._reservations = 0

    def could_afford(self, worst_case: float) -> bool:
        """Whether it would fit if everything in flight turned out to be free."""
        return self.spent + worst_case <= self.cap

    def has_room(self, worst_case: float) -> bool:
        return self.spent + self._reserved + worst_case <= self.cap

    def reserve(self, worst_case: float) -> None:
        self._reserved += worst_case
        self._reservations += 1

    def settle(self, worst_case: float, cost: float) -> None:
        self._reservations -= 1
        self._reserved = self._reserved - worst_case if self._reservations else 0.0  # no rounding dust
        self.spent += cost
