<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="tumour_growth_claret" name="Tumour growth inhibition with resistance (Claret)"
         timeUnits="day">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          A patient's tumour (tumor) grows exponentially. Drug kills cancer cells in proportion to
          its concentration, with a potency that decays exponentially from the start of the
          simulation as resistance appears.
        </p>
        <p class="reference">
          Claret L, Girard P, Hoff PM, et al. (2009). Model-based prediction of phase III overall
          survival in colorectal cancer on the basis of phase II tumor dynamics. J Clin Oncol
          27:4103-4108.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" outputs="global.tumour_size" input="global.drug_concentration"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="day" name="d">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mm" name="mm">
        <listOfUnits>
          <unit kind="metre" exponent="1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_day" name="1/d">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_mg_per_day" name="L/mg/d">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="gram" exponent="-1" scale="-3" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfParameters>
      <parameter id="drug_concentration" name="Drug concentration" value="1" units="mg_per_L" constant="true"/>
      <parameter id="initial_size" name="Sum of the longest diameters at the start" value="70" units="mm" constant="true"/>
      <parameter id="growth_rate" name="Growth rate constant, KL" value="0.003" units="per_day" constant="true"/>
      <parameter id="potency" name="Kill rate per concentration at the start, KD" value="0.01" units="L_per_mg_per_day" constant="true"/>
      <parameter id="resistance_rate" name="Rate at which the potency decays, lambda" value="0.008" units="per_day" constant="true"/>
      <parameter id="tumour_size" name="Tumour size" units="mm" constant="false"/>
      <parameter id="susceptibility" name="Fraction of the potency that is left" units="dimensionless" constant="false"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="tumour_size">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>initial_size</ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="susceptibility">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="dimensionless">1</cn>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfRules>
      <rateRule variable="tumour_size">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <apply><minus/>
              <ci>growth_rate</ci>
              <apply><times/>
                <ci>potency</ci>
                <ci>susceptibility</ci>
                <ci>drug_concentration</ci>
              </apply>
            </apply>
            <ci>tumour_size</ci>
          </apply>
        </math>
      </rateRule>
      <rateRule variable="susceptibility">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <apply><minus/><ci>resistance_rate</ci></apply>
            <ci>susceptibility</ci>
          </apply>
        </math>
      </rateRule>
    </listOfRules>
  </model>
</sbml>
